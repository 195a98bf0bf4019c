//! Folders, which a disk and HDFS have, and an object store only implies.

use std::{collections::BTreeMap, fs, io};

use anabranch_api::{Result, location::Service};
use object_store::path::Path;

use crate::{
    FileInfo, Listing, Storage, join,
    private::create_folders,
    store::{Store, absolute},
};

/// The file that makes an empty folder exist in an object store. Hadoop's readers skip names that start with a dot.
const PLACEHOLDER: &str = ".anabranch-folder";

impl Storage {
    /// One level of a folder. A folder that does not exist is empty.
    pub fn list(&self, folder: &str) -> Result<Listing> {
        let Listing { mut files, folders } = self.list_with_markers(folder)?;
        files.retain(|file| !is_marker(file, &folders));
        Ok(Listing { files, folders })
    }

    /// The files of all folders at any depth, by their paths, from the top-level folder `first` on in the order of
    /// names. An object store gives a thousand for each request, however many folders they are in. Returns `None` for a
    /// disk and HDFS, which have no such listing.
    pub fn list_from(&self, first: &str) -> Result<Option<BTreeMap<String, Vec<FileInfo>>>> {
        let (Store::Objects(store), None) = (&self.store, self.location.on_disk()) else { return Ok(None) };
        let list = async |root: Path| {
            let start = Path::parse(join(root.as_ref(), first))?;
            Store::list_objects(store.as_ref(), &root, &start).await
        };
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for (folder, file) in self.request("list", "", list)?.unwrap_or_default() {
            folders.entry(folder).or_default().push(file);
        }
        Ok(Some(folders))
    }

    fn list_with_markers(&self, folder: &str) -> Result<Listing> {
        Ok(self.request("list", folder, async |at| self.store.list(&at).await)?.unwrap_or_default())
    }

    pub fn is_folder(&self, path: &str) -> Result<bool> {
        if let Store::Hdfs(hdfs) = &self.store {
            return Ok(self.request("list", path, async |at| hdfs.is_folder(&absolute(&at)).await)? == Some(true));
        }
        match self.location.on_disk() {
            Some(root) => self.observe("list", path).map(|()| root.join(path).is_dir()),
            None => {
                self.list_with_markers(path).map(|listing| !listing.files.is_empty() || !listing.folders.is_empty())
            }
        }
    }

    pub fn create_folder(&self, folder: &str) -> Result<()> {
        if let Store::Hdfs(hdfs) = &self.store {
            return self.request("write", folder, async |at| hdfs.create_folder(&absolute(&at)).await).map(drop);
        }
        let Some(root) = self.location.on_disk() else { return self.put(&join(folder, PLACEHOLDER), "") };
        self.observe("write", folder)?;
        create_folders(&self.location, &root.join(folder)).map_err(|cause| self.io_error("write", folder, &cause))
    }

    /// Checks that files could be written here, without writing one. For a remote store, this shows only that it
    /// answers.
    pub fn check_writable(&self) -> Result<()> {
        let Some(root) = self.location.on_disk() else { return self.list("").map(drop) };
        let access = match root.ancestors().find(|path| path.exists()) {
            Some(folder) if folder.is_dir() => rustix::fs::access(folder, rustix::fs::Access::WRITE_OK),
            _ => Err(rustix::io::Errno::NOTDIR),
        };
        access.map_err(|cause| self.io_error("write", "", &cause.into()))
    }

    /// Removes a folder with all that it holds, if it exists.
    pub fn delete_folder(&self, folder: &str) -> Result<()> {
        if let Store::Hdfs(hdfs) = &self.store {
            return self.request("delete", folder, async |at| hdfs.delete(&absolute(&at), true).await).map(drop);
        }
        let Some(root) = self.location.on_disk() else { return self.delete_objects_in(folder) };
        self.observe("delete", folder).and_then(|()| self.location.check_fences())?;
        match fs::remove_dir_all(root.join(folder)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(self.io_error("delete", folder, &cause)),
            _ => Ok(()),
        }
    }

    fn delete_objects_in(&self, folder: &str) -> Result<()> {
        let listing = self.list_with_markers(folder)?;
        listing.folders.iter().try_for_each(|name| self.delete_folder(&join(folder, name)))?;
        // The client cannot name a key that ends with `/`, so such a marker stays.
        let mut named = listing.files.iter().filter(|file| !file.name.is_empty());
        named.try_for_each(|file| self.delete(&join(folder, &file.name)))?;
        // With a hierarchical namespace the empty folder would stay. One that cannot be removed does no harm.
        if self.location.remote().is_some_and(|remote| remote.service == Service::Azure)
            && let Err(error) = self.delete(folder)
        {
            tracing::debug!("{error}");
        }
        Ok(())
    }

    /// Removes the temporary files that killed writers have left in a folder on a disk or on HDFS, if they were to get
    /// a `wanted` name. Listings do not show such files.
    pub fn delete_unfinished(&self, folder: &str, wanted: impl Fn(&str) -> bool) -> Result<()> {
        self.delete_unfinished_dyn(folder, &wanted)
    }

    fn delete_unfinished_dyn(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Result<()> {
        if let Store::Hdfs(hdfs) = &self.store {
            let delete = async |at| hdfs.delete_unfinished(&absolute(&at), wanted).await;
            return self.request("delete", folder, delete).map(drop);
        }
        let Some(root) = self.location.on_disk() else { return Ok(()) };
        self.observe("delete", folder).and_then(|()| self.location.check_fences())?;
        let Ok(entries) = fs::read_dir(root.join(folder)) else { return Ok(()) };
        for entry in entries.flatten() {
            if let Some((name, suffix)) = entry.file_name().to_str().and_then(|name| name.rsplit_once('#'))
                && suffix.parse::<u32>().is_ok()
                && wanted(name)
                && let Err(cause) = fs::remove_file(entry.path())
                && cause.kind() != io::ErrorKind::NotFound
            {
                return Err(self.io_error("delete", &join(folder, name), &cause));
            }
        }
        Ok(())
    }
}

/// Whether the object is only a marker for a folder. S3's and Google's tools write `name/`, Amazon's Hadoop
/// `name_$folder$`, and Azure's tools `name` itself.
fn is_marker(file: &FileInfo, folders: &[String]) -> bool {
    let is_named_for_a_folder = || file.name.ends_with("_$folder$") || folders.contains(&file.name);
    file.name.is_empty() || (file.size == 0 && is_named_for_a_folder())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_that_stand_for_folders_are_no_files_and_go_with_their_folder() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _runtime = runtime.enter();
        let storage = Storage::in_memory("markers");
        for path in ["t/a", "t/a/file", "t/b_$folder$", "t/empty"] {
            storage.put(path, "").unwrap();
        }
        let Listing { files, folders } = storage.list("t").unwrap();
        assert_eq!(Vec::from_iter(files.iter().map(|file| &file.name)), ["empty"]);
        assert_eq!(folders, ["a"]);
        storage.delete_folder("t").unwrap();
        assert!(!storage.is_folder("t").unwrap());
    }
}
