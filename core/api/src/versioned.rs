//! JSON that states its format's version.

use serde::{Deserialize, de::DeserializeOwned};

use crate::{Error, Result};

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// Reads the version first, so that a newer format is not taken for damage.
pub(crate) fn decode<T: DeserializeOwned>(what: &str, known_version: u32, json: &[u8]) -> Result<T> {
    let damaged = |cause| Error::failed(format!("{what} is damaged: {cause}"));
    let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
    if version != known_version {
        return Err(Error::failed(format!("{what} has format version {version}, which is unknown"))
            .with_hint("a newer Anabranch wrote it; upgrade"));
    }
    serde_json::from_slice(json).map_err(damaged)
}
