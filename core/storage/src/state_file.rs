//! A small JSON file under `state`, with a format version and a checksum.

use std::fmt;

use anabranch_api::{Error, Location, Result, blocking};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{Storage, Version};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone)]
pub struct StateFile {
    folder: Location,
    name: &'static str,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    /// Of `content` as compact JSON. A changed digit would otherwise skip records in silence.
    #[serde(default)]
    crc32: u32,
    #[serde(default)]
    content: Value,
}

impl StateFile {
    pub fn new(folder: &Location, name: &'static str) -> Self {
        Self { folder: folder.clone(), name }
    }

    pub async fn load<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let (storage, name) = (Storage::new(&self.folder)?, self.name);
        in_turn(move || storage.get_if_present(name)).await?.map(|bytes| self.decode(&bytes)).transpose()
    }

    /// Reads what [`Self::swap`] wrote.
    pub(crate) async fn load_versioned<T: DeserializeOwned>(&self) -> Result<Option<(T, Version)>> {
        let (storage, name) = (Storage::new(&self.folder)?, self.name);
        let found = in_turn(move || storage.get_versioned(name)).await?;
        found.map(|(bytes, version)| Ok((self.decode(&bytes)?, version))).transpose()
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let damaged = |cause: &dyn fmt::Display| {
            Error::failed(format!("{self} is damaged: {cause}"))
                .with_hint("restore it from a backup, or delete it to read the source again from its start")
        };
        let Envelope { version, crc32, content } = serde_json::from_slice(bytes).map_err(|cause| damaged(&cause))?;
        if version != FORMAT_VERSION {
            return Err(Error::failed(format!("{self} has format version {version}, which is unknown"))
                .with_hint("a newer Anabranch wrote it; upgrade"));
        }
        if crc32 != checksum(&content) {
            return Err(damaged(&"its checksum does not match"));
        }
        serde_json::from_value(content).map_err(|cause| damaged(&cause))
    }

    pub async fn save<T: Serialize + Sync>(&self, content: &T) -> Result<()> {
        let (storage, name, bytes) = (Storage::new(&self.folder)?, self.name, encode(content)?);
        in_turn(move || {
            storage.delete_unfinished("", |unfinished| unfinished == name)?;
            storage.put(name, bytes)
        })
        .await
    }

    /// Returns false if the file is no longer as `expected`.
    pub async fn swap<T: Serialize + Sync>(&self, content: &T, expected: Option<Version>) -> Result<bool> {
        let (storage, name, bytes) = (Storage::new(&self.folder)?, self.name, encode(content)?);
        in_turn(move || Ok(storage.swap(name, bytes, expected.as_ref())?.is_some())).await
    }

    pub async fn delete(&self) -> Result<()> {
        let (storage, name) = (Storage::new(&self.folder)?, self.name);
        in_turn(move || storage.delete(name)).await
    }

    pub(crate) async fn delete_versioned(&self) -> Result<()> {
        let (storage, name) = (Storage::new(&self.folder)?, self.name);
        in_turn(move || storage.delete_versioned(name)).await
    }

    pub(crate) async fn check_writable(&self) -> Result<()> {
        let storage = Storage::new(&self.folder)?;
        in_turn(move || storage.check_writable()).await
    }
}

impl fmt::Display for StateFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.child(self.name).fmt(f)
    }
}

/// Hundreds of tables save at the same moment, and each call takes a thread with memory of its own.
async fn in_turn<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    static TURNS: Semaphore = Semaphore::const_new(16);
    let _turn = TURNS.acquire().await.map_err(Error::internal)?;
    blocking(call).await
}

fn encode<T: Serialize>(content: &T) -> Result<Vec<u8>> {
    let content = serde_json::to_value(content).map_err(Error::internal)?;
    let envelope = Envelope { version: FORMAT_VERSION, crc32: checksum(&content), content };
    serde_json::to_vec(&envelope).map_err(Error::internal)
}

fn checksum(content: &Value) -> u32 {
    crc32fast::hash(content.to_string().as_bytes())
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
