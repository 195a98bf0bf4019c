//! How many of a table's latest records were dead letters.

use serde::{Deserialize, Serialize};

/// The share is that of about this many records, the latest ones.
const WINDOW_RECORDS: u64 = 10_000;

/// The dead letters among a lane's latest records. It is kept with the position, so that restarts do not get around it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub letters: u64,
    pub records: u64,
}

impl Share {
    pub fn is_none(&self) -> bool {
        self.letters == 0
    }

    pub fn add(&mut self, letters: u64, records: u64) {
        self.letters += letters;
        self.records = self.records.saturating_add(records);
        while self.records > WINDOW_RECORDS {
            self.letters /= 2;
            self.records /= 2;
        }
    }
}
