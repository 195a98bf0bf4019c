//! The parameters of the PostgreSQL source.

use anabranch_api::{Code, Problem};
use anabranch_database::DatabaseOptions;
use schemars::JsonSchema;
use serde::Deserialize;
use twox_hash::XxHash64;

/// PostgreSQL cuts longer names short.
const MAX_NAME_BYTES: usize = 63;

/// Reads PostgreSQL tables: a snapshot first, and then their changes from a replication slot.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct PostgresConfig {
    #[serde(flatten)]
    pub database: DatabaseOptions,

    /// The replication slot that the job makes and reads. No other job on the server may have the same. Defaults to
    /// `anabranch_` and the job's name.
    #[serde(rename = "slot.name")]
    #[schemars(example = &"anabranch_shop")]
    pub slot_name: Option<String>,

    /// The publication of the job's tables. The job makes it if it is missing, and never changes one that it did not
    /// make. Defaults to the slot's name.
    #[serde(rename = "publication.name")]
    #[schemars(example = &"anabranch_shop")]
    pub publication_name: Option<String>,
}

impl PostgresConfig {
    /// Returns the names of the slot and of the publication.
    pub(crate) fn names(&self, job_name: &str, problems: &mut Vec<Problem>) -> (String, String) {
        let mut refuse = |key, message| problems.push(Problem::error(key, message).with_code(Code::InvalidValue));
        let is_short = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len());
        let slot = self.slot_name.clone().unwrap_or_else(|| name_for(job_name));
        if !is_short(&slot) || !slot.chars().all(is_plain) {
            refuse("slot.name", "a slot's name has 1 to 63 lower-case letters, digits and underscores");
        }
        if self.publication_name.as_ref().is_some_and(|name| !is_short(name) || name.contains(char::is_control)) {
            refuse("publication.name", "a publication's name has 1 to 63 bytes, and no control characters");
        }
        let publication = self.publication_name.clone().unwrap_or_else(|| slot.clone());
        (slot, publication)
    }
}

fn is_plain(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '_')
}

/// A job's name that has to be changed gets a hash, so that `my-shop` and `my_shop` do not share a slot.
fn name_for(job_name: &str) -> String {
    let name = format!("anabranch_{job_name}");
    if name.len() <= MAX_NAME_BYTES && name.chars().all(is_plain) {
        return name;
    }
    let hash = format!("_{:08x}", XxHash64::oneshot(0, job_name.as_bytes()) as u32);
    let plain = name.chars().map(|c| c.to_ascii_lowercase()).map(|c| if is_plain(c) { c } else { '_' });
    plain.take(MAX_NAME_BYTES - hash.len()).chain(hash.chars()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_has_a_valid_slot_name_of_its_own() {
        let names = ["my_shop", "my-shop", "My_Shop", "läden", &"a".repeat(199), &"a".repeat(200)].map(name_for);
        assert_eq!(names[0], "anabranch_my_shop");
        assert!(names.iter().all(|name| name.len() <= MAX_NAME_BYTES && name.chars().all(is_plain)), "{names:?}");
        assert_eq!(std::collections::BTreeSet::from(names).len(), 6);
    }
}
