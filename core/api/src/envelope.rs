//! Versions and checksums for every record that a job stores.
//!
//! Each stored format declares one [`Envelope`], and reads its records through it. So every format refuses a version
//! that it does not know, and reports damage in the same words. In each method, `name` is what messages call the
//! record: the path of its file, or words such as "the stored position".

use std::fmt::Display;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Error, Result};

/// The envelope of the JSON files under `state`, such as checkpoints.
pub const STATE_FILE: Envelope =
    Envelope::new(1).with_repair_hint("restore it from a backup, or delete it to read the source again from its start");

/// The versions of one stored format, and what a user can do about a damaged record.
#[derive(Debug, Clone, Copy)]
pub struct Envelope {
    /// The version that this release writes. It also reads every earlier one, from 1 on.
    pub version: u32,
    repair_hint: Option<&'static str>,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

/// JSON with a checksum. Without one, a changed digit in an offset would skip records in silence.
#[derive(Serialize, Deserialize)]
struct Sealed {
    version: u32,
    /// The CRC-32 of `content` as compact JSON.
    crc32: u32,
    content: Value,
}

impl Envelope {
    pub const fn new(version: u32) -> Self {
        Self { version, repair_hint: None }
    }

    /// Sets the hint that comes with each report of damage.
    pub const fn with_repair_hint(self, hint: &'static str) -> Self {
        Self { repair_hint: Some(hint), ..self }
    }

    /// Wraps `content` in a JSON object with the version and a checksum.
    pub fn seal(&self, content: &impl Serialize) -> Result<Vec<u8>> {
        let content = serde_json::to_value(content).map_err(Error::internal)?;
        let crc32 = checksum(content.to_string().as_bytes());
        serde_json::to_vec(&Sealed { version: self.version, crc32, content }).map_err(Error::internal)
    }

    /// Returns the content that [`Self::seal`] wrapped.
    pub fn unseal<T: DeserializeOwned>(&self, name: impl Display, json: &[u8]) -> Result<T> {
        let Sealed { crc32, content, .. } = self.decode(&name, json)?;
        self.check_checksum(&name, crc32, content.to_string().as_bytes())?;
        serde_json::from_value(content).map_err(|cause| self.damaged(name, cause))
    }

    /// Puts a header before a binary `body`: a line with `title` and the version, and then a big-endian checksum.
    pub fn seal_bytes(&self, title: &str, body: &[u8]) -> Vec<u8> {
        [format!("{title} {}\n", self.version).as_bytes(), &checksum(body).to_be_bytes(), body].concat()
    }

    /// Returns the body that [`Self::seal_bytes`] sealed under this `title`.
    pub fn unseal_bytes<'a>(&self, name: impl Display, title: &str, sealed: &'a [u8]) -> Result<&'a [u8]> {
        let no_header = || self.damaged(&name, "its header is missing or cut short");
        let mut parts = sealed.strip_prefix(title.as_bytes()).ok_or_else(no_header)?.splitn(2, |&byte| byte == b'\n');
        let version = parts.next().unwrap_or_default();
        let (stored, body) = parts.next().and_then(<[u8]>::split_first_chunk).ok_or_else(no_header)?;
        self.check_version(&name, version.trim_ascii().escape_ascii())?;
        self.check_checksum(&name, u32::from_be_bytes(*stored), body)?;
        Ok(body)
    }

    /// Reads a JSON object that has a `version` among its own fields.
    ///
    /// The version is read first, so that a newer format with other fields is not reported as damage.
    pub fn decode<T: DeserializeOwned>(&self, name: impl Display, json: &[u8]) -> Result<T> {
        let Header { version } = serde_json::from_slice(json).map_err(|cause| self.damaged(&name, cause))?;
        self.check_version(&name, version)?;
        serde_json::from_slice(json).map_err(|cause| self.damaged(name, cause))
    }

    /// Refuses a version that this release does not read. Formats that are not JSON call it with the version that they
    /// found, as a number or as text.
    pub fn check_version(&self, name: impl Display, found: impl Display) -> Result<()> {
        if found.to_string().parse().is_ok_and(|found| (1..=self.version).contains(&found)) {
            return Ok(());
        }
        Err(Error::failed(format!("{name} has format version {found}, which is unknown"))
            .with_hint("a newer Anabranch wrote it; upgrade"))
    }

    /// Reports damage unless `stored` is the [`checksum`] of `bytes`.
    pub fn check_checksum(&self, name: impl Display, stored: u32, bytes: &[u8]) -> Result<()> {
        if stored == checksum(bytes) { Ok(()) } else { Err(self.damaged(name, "its checksum does not match")) }
    }

    /// The error for a record that cannot be read.
    pub fn damaged(&self, name: impl Display, cause: impl Display) -> Error {
        let error = Error::failed(format!("{name} is damaged: {cause}"));
        match self.repair_hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

/// The checksum of every stored record: a CRC-32.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_bytes_read_back_and_damage_is_told_from_a_newer_version() {
        let sealed = Envelope::new(2).seal_bytes("rows", b"a\nb");
        let read = |version, bytes| Envelope::new(version).unseal_bytes("f", "rows", bytes);
        assert_eq!(read(3, &sealed), Ok(&b"a\nb"[..]));
        assert_eq!(read(1, &sealed).unwrap_err().message(), "f has format version 2, which is unknown");
        for length in 0..sealed.len() {
            assert!(read(2, &sealed[..length]).unwrap_err().message().starts_with("f is damaged: "));
        }
    }
}
