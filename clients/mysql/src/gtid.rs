//! The names of transactions, which are the same on all servers that replicate from each other.

use std::{collections::BTreeMap, fmt, ops::Range, str::FromStr};

use mysql_common::packets::{GnoInterval, Sid, Tag};
use uuid::Uuid;

use crate::{Error, Result};

/// The server that made a transaction, and the transaction's tag if it has one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    pub(crate) server: Uuid,
    pub(crate) tag: Option<Tag<'static>>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.server)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gtid {
    pub(crate) origin: Origin,
    /// From 1 to [`MAX_NUMBER`].
    pub(crate) number: u64,
}

pub(crate) const MAX_NUMBER: u64 = i64::MAX as u64;

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.origin, self.number)
    }
}

impl FromStr for Gtid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (origin, ranges) = text.parse::<GtidSet>()?.0.pop_first().ok_or_else(|| Error::malformed("a GTID"))?;
        Ok(Self { origin, number: ranges[0].start })
    }
}

/// Each origin has at least one range. Its ranges are in rising order, and do not touch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GtidSet(BTreeMap<Origin, Vec<Range<u64>>>);

impl GtidSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        self.0.get(&gtid.origin).is_some_and(|ranges| ranges.iter().any(|range| range.contains(&gtid.number)))
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.without(self).is_empty()
    }

    pub fn insert(&mut self, gtid: &Gtid) {
        self.insert_range(&gtid.origin, gtid.number..gtid.number + 1);
    }

    fn insert_range(&mut self, origin: &Origin, mut new: Range<u64>) {
        let Some(ranges) = self.0.get_mut(origin) else { return drop(self.0.insert(origin.clone(), vec![new])) };
        let first = ranges.partition_point(|range| range.end < new.start);
        let end = ranges.partition_point(|range| range.start <= new.end);
        for touched in ranges.drain(first..end) {
            new = new.start.min(touched.start)..new.end.max(touched.end);
        }
        ranges.insert(first, new);
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (origin, ranges) in &self.0 {
            let holes = other.0.get(origin).map_or(&[][..], Vec::as_slice);
            for range in ranges {
                let mut start = range.start;
                for hole in holes.iter().filter(|hole| hole.end > range.start && hole.start < range.end) {
                    if start < hole.start {
                        rest.insert_range(origin, start..hole.start);
                    }
                    start = hole.end;
                }
                if start < range.end {
                    rest.insert_range(origin, start..range.end);
                }
            }
        }
        rest
    }

    pub(crate) fn to_sids(&self) -> Vec<Sid<'static>> {
        let sid = |(origin, ranges): (&Origin, &Vec<Range<u64>>)| {
            let intervals = ranges.iter().map(|range| GnoInterval::new(range.start, range.end)).collect();
            let sid = Sid::new(origin.server.into_bytes()).with_intervals(intervals);
            origin.tag.iter().cloned().fold(sid, Sid::with_tag)
        };
        self.0.iter().map(sid).collect()
    }

    fn insert_text(&mut self, text: &str) -> Option<()> {
        let mut parts = text.split(':');
        let mut origin = Origin { server: parts.next()?.parse().ok()?, tag: None };
        for part in parts {
            if !part.starts_with(|first: char| first.is_ascii_digit()) {
                origin.tag = Some(Tag::new(part.to_owned()).ok()?);
                continue;
            }
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let last = last.parse().ok().filter(|last| *last <= MAX_NUMBER)?;
            let first = first.parse().ok().filter(|first| (1..=last).contains(first))?;
            self.insert_range(&origin, first..last + 1);
        }
        Some(())
    }
}

impl From<&Gtid> for GtidSet {
    fn from(gtid: &Gtid) -> Self {
        let mut set = Self::default();
        set.insert(gtid);
        set
    }
}

impl FromStr for GtidSet {
    type Err = Error;

    /// Reads the server's own notation, in which a tag holds for the numbers after it.
    fn from_str(text: &str) -> Result<Self> {
        let mut set = Self::default();
        for of_server in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            set.insert_text(of_server).ok_or_else(|| Error::malformed("a GTID set"))?;
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (origin, ranges)) in self.0.iter().enumerate() {
            write!(f, "{}{origin}", if index == 0 { "" } else { "," })?;
            for range in ranges {
                write!(f, ":{}", range.start)?;
                if range.end > range.start + 1 {
                    write!(f, "-{}", range.end - 1)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn sets_agree_with_bit_masks() {
        let set_of = |mask: u32| {
            // In an order that makes ranges meet from both sides.
            let numbers = [3, 1, 5, 2, 6, 4].into_iter().filter(|number| mask >> (number - 1) & 1 == 1);
            Vec::from_iter(numbers.map(|number| format!("{SERVER}:{number}"))).join(",\n").parse::<GtidSet>().unwrap()
        };
        for (left, right) in (0..64).flat_map(|left| (0..64).map(move |right| (left, right))) {
            assert_eq!(set_of(left).without(&set_of(right)), set_of(left & !right));
            assert_eq!(set_of(left).includes(&set_of(right)), left & right == right);
        }
        assert_eq!(set_of(0b101111).to_string(), format!("{SERVER}:1-4:6"));
    }

    #[test]
    fn a_tag_holds_for_the_numbers_after_it() {
        let set: GtidSet = format!("{SERVER}:1-5:batch:1-2:7").parse().unwrap();
        assert_eq!(set.to_string(), format!("{SERVER}:1-5,{SERVER}:batch:1-2:7"));
        assert!(set.contains(&format!("{SERVER}:batch:7").parse().unwrap()));
        assert!(!set.contains(&format!("{SERVER}:7").parse().unwrap()));
        for wrong in [":0", ":5-4", ":1-18446744073709551615", "x:1"] {
            assert!(format!("{SERVER}{wrong}").parse::<GtidSet>().is_err(), "{wrong}");
        }
    }
}
