//! Folders, which a disk and HDFS have, and an object store only implies.

use std::{fs, io};

use super::{
    Storage, join,
    private::create_folders,
    store::{Store, absolute},
};
use crate::{Result, lease::check_fence};

/// Keeps an empty folder in being. Hadoop's readers pass over names that start with a dot.
const PLACEHOLDER: &str = ".anabranch-folder";

impl Storage {
    pub fn is_folder(&self, path: &str) -> Result<bool> {
        if let Store::Hdfs(hdfs) = &self.store {
            return Ok(self.request("list", path, async |at| hdfs.is_folder(&absolute(&at)).await)? == Some(true));
        }
        match self.location.on_disk() {
            Some(root) => self.observe("list", path).map(|()| root.join(path).is_dir()),
            None => self.list(path).map(|listing| !listing.files.is_empty() || !listing.folders.is_empty()),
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

    /// Whether files could be written here, judged without writing one. Of a remote store, that shows only that it answers.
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
        let Some(root) = self.location.on_disk() else {
            let listing = self.list(folder)?;
            listing.folders.iter().try_for_each(|name| self.delete_folder(&join(folder, name)))?;
            return listing.files.iter().try_for_each(|file| self.delete(&join(folder, &file.name)));
        };
        self.observe("delete", folder).and_then(|()| check_fence(&self.location))?;
        match fs::remove_dir_all(root.join(folder)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(self.io_error("delete", folder, &cause)),
            _ => Ok(()),
        }
    }

    /// Removes what killed writes of files with `wanted` names left in a folder on a disk or HDFS. Listings do not show those.
    pub fn delete_unfinished(&self, folder: &str, wanted: impl Fn(&str) -> bool) -> Result<()> {
        if let Store::Hdfs(hdfs) = &self.store {
            let delete = async |at| hdfs.delete_unfinished(&absolute(&at), wanted).await;
            return self.request("delete", folder, delete).map(drop);
        }
        let Some(root) = self.location.on_disk() else { return Ok(()) };
        self.observe("delete", folder).and_then(|()| check_fence(&self.location))?;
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
