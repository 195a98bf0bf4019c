//! The watermarks that a position keeps for each split. With them the engine notices a record that arrives after a
//! later one of another split has been applied.

use serde::{Deserialize, Serialize};

use crate::order::Stamp;

/// What a sink has applied from one split. Each time is that of the latest such record, in milliseconds since 1970.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    /// The last record of any kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<Stamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncate: Option<Stamp>,
    /// The time of a change of key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crossing: Option<i64>,
    /// The time of a record whose keys may also have changes in other splits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub displaced: Option<i64>,
    /// The time of a record that was applied with no regard to the other splits, as by a worker that has only some.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alone: Option<i64>,
    /// The records before this offset had already been read when those of other splits were released, so none of them
    /// can be late.
    #[serde(skip_serializing_if = "is_zero")]
    pub checked: u64,
    /// The records before this offset were applied once before the position was set back.
    #[serde(skip_serializing_if = "is_zero")]
    pub replayed: u64,
    /// While those records are replayed, a changed key takes its values from the former key again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub moves_again: bool,
    /// The user has put the cursor here, so the position is never set back any further.
    #[serde(skip_serializing_if = "is_zero")]
    pub chosen: u64,
    /// The [form](crate::order::Timing::key_forms) of the last record's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_form: Option<u32>,
}

fn is_zero(offset: &u64) -> bool {
    *offset == 0
}

impl Mark {
    /// Returns the mark as it is stored with a cursor at `offset`, without the offsets that the cursor has passed.
    pub(super) fn at(&self, offset: u64) -> Self {
        let ahead = |other: u64| if other > offset { other } else { 0 };
        Self { checked: ahead(self.checked), replayed: ahead(self.replayed), ..self.clone() }
    }
}
