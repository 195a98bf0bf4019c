//! How a table's rows are divided among its tablets.

mod bounds;

pub use self::bounds::{Bounds, ColumnBounds};
use crate::{Column, Error, Result, proto};

/// The master's feature that lets a range have its own hashing.
pub(crate) const CUSTOM_HASH_FEATURE: u32 = 8;

/// Columns are indexes into [`Definition::columns`](crate::Definition::columns), and all are key columns.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Partitioning {
    /// The hash partitioning of a new range, unless the range has its own.
    pub hash: Vec<HashDimension>,
    pub range_columns: Vec<usize>,
    /// The ranges, in order. A table without range columns has a single unbounded one. A row outside all ranges cannot
    /// be stored.
    pub ranges: Vec<Range>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HashDimension {
    pub columns: Vec<usize>,
    pub buckets: u32,
    pub seed: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range {
    pub bounds: Bounds,
    /// The table's hash partitioning, or the range's own, which has the same number of dimensions.
    pub hash: Vec<HashDimension>,
}

impl Range {
    pub(crate) fn tablet_count(&self) -> usize {
        self.hash.iter().fold(1, |count, dimension| count.saturating_mul(dimension.buckets as usize))
    }
}

impl Partitioning {
    /// The index of the range that holds this encoded value of the range columns.
    #[inline]
    pub(crate) fn range_of(&self, key: &[u8]) -> Option<usize> {
        let index = self.ranges.partition_point(|range| *range.bounds.lower <= *key).checked_sub(1)?;
        self.ranges[index].bounds.contains(key).then_some(index)
    }

    /// The parts of `bounds` that no range covers.
    pub fn gaps(&self, bounds: &Bounds) -> Vec<Bounds> {
        let mut gaps = Vec::new();
        let mut rest = bounds.clone();
        for Range { bounds: taken, .. } in self.ranges.iter().filter(|range| range.bounds.overlaps(bounds)) {
            if rest.lower < taken.lower {
                gaps.push(Bounds { lower: rest.lower, upper: taken.lower.clone() });
            }
            if taken.upper.is_empty() || !bounds.contains(&taken.upper) {
                return gaps;
            }
            rest.lower = taken.upper.clone();
        }
        gaps.push(rest);
        gaps
    }

    /// The master lists no ranges, so `ranges` are those that the tablets show.
    pub(crate) fn decode(schema: &proto::PartitionSchema, columns: &[Column], ranges: Vec<Bounds>) -> Result<Self> {
        let range_columns = schema.range.as_ref().map_or(Ok(Vec::new()), |range| indexes(&range.columns, columns))?;
        let hash = decode_hash(&schema.hash, columns)?;
        let mut ranges: Vec<_> = ranges.into_iter().map(|bounds| Range { bounds, hash: hash.clone() }).collect();
        for custom in &schema.custom_ranges {
            let bounds = Bounds::decode(&custom.bounds.clone().unwrap_or_default(), columns, &range_columns)?;
            if let Some(range) = ranges.iter_mut().find(|range| range.bounds == bounds) {
                range.hash = decode_hash(&custom.hash, columns)?;
            }
        }
        Ok(Self { hash, range_columns, ranges })
    }
}

fn indexes(identifiers: &[proto::ColumnIdentifier], columns: &[Column]) -> Result<Vec<usize>> {
    let index = |identifier: &proto::ColumnIdentifier| {
        let found = columns.iter().position(|column| column.is_key && identifier.id == Some(column.id as i32));
        found.ok_or_else(|| Error::protocol("a partition column is not in the key"))
    };
    identifiers.iter().map(index).collect()
}

fn decode_hash(dimensions: &[proto::HashSchema], columns: &[Column]) -> Result<Vec<HashDimension>> {
    let decode = |dimension: &proto::HashSchema| match dimension.buckets {
        ..=0 => Err(Error::protocol("a hash dimension without buckets")),
        buckets => {
            let columns = indexes(&dimension.columns, columns)?;
            Ok(HashDimension { columns, buckets: buckets as u32, seed: dimension.seed() })
        }
    };
    dimensions.iter().map(decode).collect()
}

/// Identifies columns by name, as requests must, since only the server assigns ids.
pub(crate) fn named(indexes: &[usize], columns: &[Column]) -> Vec<proto::ColumnIdentifier> {
    indexes.iter().map(|&index| proto::ColumnIdentifier { id: None, name: Some(columns[index].name.clone()) }).collect()
}

pub(crate) fn encode_hash(dimensions: &[HashDimension], columns: &[Column]) -> Vec<proto::HashSchema> {
    let encode = |dimension: &HashDimension| proto::HashSchema {
        columns: named(&dimension.columns, columns),
        buckets: dimension.buckets as i32,
        seed: Some(dimension.seed),
    };
    dimensions.iter().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(text: &str) -> Bounds {
        let (lower, upper) = text.split_once('-').unwrap();
        Bounds { lower: lower.into(), upper: upper.into() }
    }

    fn partitioning(ranges: &[&str]) -> Partitioning {
        let ranges = ranges.iter().map(|text| Range { bounds: bounds(text), hash: Vec::new() }).collect();
        Partitioning { ranges, ..Partitioning::default() }
    }

    #[test]
    fn a_key_in_a_gap_has_no_range() {
        let table = partitioning(&["b-d", "f-"]);
        assert_eq!(
            ["a", "b", "d", "f", "z"].map(|key| table.range_of(key.as_ref())),
            [None, Some(0), None, Some(1), Some(1)]
        );
    }

    #[test]
    fn gaps_are_what_no_range_covers() {
        let table = partitioning(&["b-d", "f-h"]);
        for (wanted, expected) in [
            ("-", &["-b", "d-f", "h-"][..]),
            ("b-d", &[]),
            ("c-g", &["d-f"]),
            ("d-f", &["d-f"]),
            ("a-c", &["a-b"]),
            ("g-", &["h-"]),
        ] {
            assert_eq!(table.gaps(&bounds(wanted)), expected.iter().map(|text| bounds(text)).collect::<Vec<_>>());
        }
        assert_eq!(partitioning(&["-"]).gaps(&bounds("a-b")), []);
    }
}
