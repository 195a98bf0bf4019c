//! A small JSON file under `state`, with a format version and a checksum.

use std::fmt;

use anabranch_api::{Location, Result, envelope::STATE_FILE};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Storage, Version};

#[derive(Debug, Clone)]
pub struct StateFile {
    folder: Location,
    name: &'static str,
}

impl StateFile {
    pub fn new(folder: &Location, name: &'static str) -> Self {
        Self { folder: folder.clone(), name }
    }

    /// Returns `None` if the file does not exist.
    pub async fn load<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let found = self.request(Storage::get_if_present).await?;
        found.map(|bytes| STATE_FILE.unseal(self, &bytes)).transpose()
    }

    /// Replaces the file, whole or not at all.
    pub async fn save<T: Serialize + Sync>(&self, content: &T) -> Result<()> {
        let bytes = STATE_FILE.seal(content)?;
        self.request(move |storage, name| {
            storage.delete_unfinished("", |unfinished| unfinished == name)?;
            storage.put(name, bytes)
        })
        .await
    }

    pub async fn delete(&self) -> Result<()> {
        self.request(Storage::delete).await
    }

    /// Reads what [`Self::swap`] wrote.
    pub(crate) async fn load_versioned<T: DeserializeOwned>(&self) -> Result<Option<(T, Version)>> {
        let found = self.request(Storage::get_versioned).await?;
        found.map(|(bytes, version)| Ok((STATE_FILE.unseal(self, &bytes)?, version))).transpose()
    }

    /// Replaces the file by compare-and-swap. Returns false if it is no longer at the `expected` version.
    pub(crate) async fn swap<T: Serialize + Sync>(&self, content: &T, expected: Option<Version>) -> Result<bool> {
        let bytes = STATE_FILE.seal(content)?;
        self.request(move |storage, name| Ok(storage.swap(name, bytes, expected.as_ref())?.is_some())).await
    }

    pub(crate) async fn delete_versioned(&self) -> Result<()> {
        self.request(Storage::delete_versioned).await
    }

    pub(crate) async fn check_writable(&self) -> Result<()> {
        self.request(|storage, _| storage.check_writable()).await
    }

    /// Calls `request` with the file's folder and name, on a blocking thread.
    pub(crate) async fn request<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Storage, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.name;
        Storage::run(&self.folder, move |storage| request(&storage, name)).await
    }
}

impl fmt::Display for StateFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.child(self.name).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use anabranch_api::FilePath;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_file_reads_back_and_any_damage_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let file = StateFile::new(&Location::parse(&FilePath(folder.path().into())).unwrap(), "f.json");
        assert_eq!(file.load::<Vec<u64>>().await.unwrap(), None);
        file.save(&[17u64]).await.unwrap();
        assert_eq!(file.load().await.unwrap(), Some(vec![17u64]));
        let text = fs::read_to_string(file.to_string()).unwrap();
        for (damaged, expected) in [
            (text.replace("[17]", "[71]"), "checksum"),
            (text[..text.len() - 1].to_owned(), "is damaged"),
            (String::new(), "is damaged"),
            (r#"{"version":2}"#.to_owned(), "format version 2"),
        ] {
            fs::write(file.to_string(), damaged).unwrap();
            assert!(file.load::<Vec<u64>>().await.unwrap_err().message().contains(expected));
        }
    }
}
