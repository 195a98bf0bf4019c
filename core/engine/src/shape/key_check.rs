//! Refuses a changed `key` setting, for a sink that does not check that by itself.

use anabranch_api::{Error, Location, Result};
use anabranch_storage::StateFile;

/// Compares `key` with the one that is recorded in the lane's `folder`, or records it if the table is new.
pub(crate) async fn check_key(folder: &Location, key: &[String], has_table: bool) -> Result<()> {
    let file = StateFile::new(folder, "key.json");
    match file.load::<Vec<String>>().await? {
        Some(recorded) if recorded == key => Ok(()),
        Some(recorded) if has_table => {
            let message = format!("the table was written with the key `{}`, which cannot change", recorded.join(", "));
            let hint =
                format!("restore `key`, or write to a new table; if this is another table already, delete {file}");
            Err(Error::failed(message).with_hint(hint))
        }
        _ => file.save(&key).await,
    }
}
