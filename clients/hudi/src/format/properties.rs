//! Reads and writes `.hoodie/hoodie.properties`, the file that defines a table.

use std::collections::BTreeMap;

use anabranch_api::{Error, Result};
use anabranch_storage::Storage;
use java_properties::PropertiesWriter;

const PATH: &str = ".hoodie/hoodie.properties";
/// Java Hudi keeps it while it rewrites the main file.
const BACKUP_PATH: &str = ".hoodie/hoodie.properties.backup";

/// A property, the values that we can work with, and what a table with any other has.
pub(crate) type Supported = (&'static str, &'static [&'static str], &'static str);

/// A table's properties. Those that we do not know are kept as they are.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// Returns `None` if the folder has no table.
    pub fn read(storage: &Storage) -> Result<Option<Self>> {
        for path in [PATH, BACKUP_PATH] {
            if let Some(bytes) = storage.get_if_present(path)? {
                let read = java_properties::read(&bytes[..]);
                let read = read.map_err(|cause| Error::failed(format!("{}: {cause}", storage.full_path(path))))?;
                return Ok(Some(Self(read.into_iter().collect())));
            }
        }
        Ok(None)
    }

    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn list(&self, key: &str) -> Vec<String> {
        self.get(key).iter().flat_map(|value| value.split(',')).map(|name| name.trim().to_owned()).collect()
    }

    /// Says what the table has, for each property whose value is not among those listed.
    pub(crate) fn unsupported(&self, supported: &[Supported]) -> impl Iterator<Item = String> {
        supported.iter().filter_map(|(key, allowed, what)| {
            let value = self.get(key).filter(|value| !allowed.iter().any(|ok| ok.eq_ignore_ascii_case(value)))?;
            Some(format!("{what} (`{key}` is {value})"))
        })
    }

    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub(crate) fn create(mut self, storage: &Storage) -> Result<()> {
        let [database, table] = ["hoodie.database.name", "hoodie.table.name"].map(|key| self.get(key).unwrap_or(""));
        let checksum = crc32fast::hash(format!("{database}.{table}").as_bytes());
        self.set("hoodie.table.checksum", checksum);
        storage.put_new(PATH, self.encode()?).map(drop)
    }

    /// Overwrites the file. Only the holder of the writer's lease may do so.
    pub fn replace(&self, storage: &Storage) -> Result<()> {
        // Hadoop's local file system would check the new content against the old checksum.
        storage.delete(".hoodie/.hoodie.properties.crc")?;
        storage.put(PATH, self.encode()?)
    }

    fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut writer = PropertiesWriter::new(&mut bytes);
        self.0.iter().try_for_each(|(key, value)| writer.write(key, value)).map_err(Error::internal)?;
        writer.finish().map_err(Error::internal)?;
        Ok(bytes)
    }
}
