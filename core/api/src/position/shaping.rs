//! What a table that is filtered, or written as a changelog, commits with its position.

use std::ops::{Not, Range};

use serde::{Deserialize, Serialize};

use crate::Split;

/// The state of a store under `state`, in which the engine keeps values by the keys of their rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptRows {
    /// The numbers of the store's files, the oldest first.
    pub files: Vec<u64>,
    /// No file of this or an earlier commit has this number or a higher one.
    pub next_file: u64,
    /// Some values that belong in the store were not kept, as in a job without `state`.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_incomplete: bool,
}

/// How far a changelog has numbered its rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Numbering {
    /// The highest number that has been given out.
    pub last: i64,
    /// The numbers that were given to changes past the position, in rising order, each with the stream and the partition
    /// of those changes. A replay gives them the same numbers, however the splits interleave.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reserved: Vec<(String, u32, Range<i64>)>,
    /// The hashes of the keys of the latest deletes that have not been repeated yet, the oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<u32>,
}

impl Numbering {
    /// Gives out the number for the next change of `split`, and says whether it is a new one.
    pub fn take(&mut self, split: &Split) -> (i64, bool) {
        let Some(index) = self.reserved.iter().position(|reserved| is_for(reserved, split)) else {
            self.last += 1;
            return (self.last, true);
        };
        let numbers = &mut self.reserved[index].2;
        let number = numbers.start;
        numbers.start += 1;
        if numbers.is_empty() {
            self.reserved.remove(index);
        }
        (number, false)
    }

    /// Notes that a new `number` has gone to a change of `split`.
    pub fn reserve(&mut self, split: &Split, number: i64) {
        self.last = number;
        match self.reserved.last_mut().filter(|reserved| is_for(reserved, split) && reserved.2.end == number) {
            Some((.., numbers)) => numbers.end += 1,
            None => self.reserved.push((split.stream.to_string(), split.partition, number..number + 1)),
        }
    }
}

fn is_for((stream, partition, _): &(String, u32, Range<i64>), split: &Split) -> bool {
    *partition == split.partition && **stream == *split.stream
}
