//! Composite keys that Hudi would spell alike, and a spelling that tells them apart.
//!
//! Hudi escapes nothing, so `a:1,b:2,b:3` is the record key of both `("1,b:2", "3")` and `("1", "2,b:3")`. Such a key
//! gets the lengths of its values in front, as in `key-lengths:5/1,a:1,b:2,b:3`. No column has that name, so no plain
//! key starts that way, and Hudi passes over it when it finds the bucket.

use std::fmt::Write;

use arrow_array::{Array, cast::AsArray};

use super::{EMPTY, NULL, push_text};

const LENGTHS: &str = "key-lengths:";

/// The name and the values of each key column.
pub type Parts<'a> = [(&'a str, &'a dyn Array)];

/// Why another key may have the same record key as this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ambiguity {
    /// A part of the key is null or empty, which Hudi spells `__null__` or `__empty__`. Another key may have that very
    /// text as a value. This one keeps Hudi's spelling.
    HasMark,
    /// The key gets the lengths of its values in front.
    NeedsLengths,
}

/// Returns `None` if no other key can have `plain`, which is the row's [record key](super::record_key).
#[inline]
pub fn classify(plain: &str, parts: &Parts<'_>, row: usize) -> Option<Ambiguity> {
    if parts.len() < 2 {
        return None;
    }
    let mut has_mark = false;
    let mut has_comma = false;
    for strings in parts.iter().filter_map(|(_, array)| array.as_string_opt::<i32>()) {
        match if strings.is_valid(row) { strings.value(row) } else { "" } {
            NULL | EMPTY => return Some(Ambiguity::NeedsLengths),
            "" => has_mark = true,
            value => has_comma |= value.contains(','),
        }
    }
    if has_comma && has_several_readings(plain, parts) {
        return Some(Ambiguity::NeedsLengths);
    }
    has_mark.then_some(Ambiguity::HasMark)
}

/// Counts the ways to divide the key at `,name:`. No value is empty, and only a string can hold a comma.
fn has_several_readings(plain: &str, parts: &Parts<'_>) -> bool {
    // Where the present part's value may start, each with the number of ways to get there.
    let mut starts = vec![(parts[0].0.len() + 1, 1)];
    for (index, (_, array)) in parts.iter().enumerate() {
        let separator = parts.get(index + 1).map_or_else(String::new, |(name, _)| format!(",{name}:"));
        let ends = match separator.is_empty() {
            true => vec![plain.len()],
            false => plain.match_indices(&separator).map(|(end, _)| end).collect(),
        };
        let ways_to = |end: usize| {
            let is_text = array.as_string_opt::<i32>().is_some();
            let earliest = if is_text { 0 } else { plain[..end].rfind(',').unwrap_or(0) };
            let [first, last] = [earliest, end].map(|limit| starts.partition_point(|&(start, _)| start < limit));
            starts[first..last].iter().take(2).map(|(_, ways)| ways).sum::<usize>().min(2)
        };
        let next = ends.into_iter().map(|end| (end + separator.len(), ways_to(end)));
        starts = next.filter(|&(_, ways)| ways > 0).collect();
    }
    starts.iter().any(|&(_, ways)| ways > 1)
}

/// Puts the lengths of the key's values in front of `plain`. The length of a null is left empty.
pub fn with_lengths(plain: &str, parts: &Parts<'_>, row: usize) -> String {
    let mut key = LENGTHS.to_owned();
    let mut value = String::new();
    for (index, (_, array)) in parts.iter().enumerate() {
        value.clear();
        push_text(&mut value, *array, row);
        if array.is_valid(row) {
            let _ = write!(key, "{}", value.len());
        }
        key.push(if index + 1 < parts.len() { '/' } else { ',' });
    }
    key + plain
}

/// The record key that Hudi would give a composite key, if `key` has lengths in front of it.
pub fn without_lengths(key: &str) -> Option<&str> {
    Some(key.strip_prefix(LENGTHS)?.split_once(',')?.1)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use arrow_array::{Int64Array, StringArray};

    use super::*;
    use crate::{
        format::keys::{self, Buckets},
        options::BucketHash,
    };

    fn spell(parts: &Parts<'_>) -> (String, String) {
        let mut plain = String::new();
        keys::record_key(&mut plain, parts, true, 0);
        match classify(&plain, parts, 0) {
            Some(Ambiguity::NeedsLengths) => (with_lengths(&plain, parts, 0), plain),
            _ => (plain.clone(), plain),
        }
    }

    #[test]
    fn no_two_keys_are_spelled_alike_and_each_stays_in_hudis_bucket() {
        let pieces = ["", "x", ",", ":", ",b:", ",c:", NULL, EMPTY];
        let values = pieces.iter().flat_map(|first| pieces[..6].iter().map(move |second| format!("{first}{second}")));
        let mut values: Vec<_> = values.map(Some).chain([None]).collect();
        values.sort();
        values.dedup();
        let columns: Vec<_> = values.iter().map(|value| StringArray::from(vec![value.clone()])).collect();
        let mut owners = HashMap::new();
        let count = columns.len();
        for number in 0..count.pow(3) {
            let [a, b, c] = [1, count, count * count].map(|unit| &columns[number / unit % count] as &dyn Array);
            let (ours, plain) = spell(&[("a", a), ("b", b), ("c", c)]);
            for rule in [BucketHash::Hudi0_15, BucketHash::Hudi1_2].into_iter().filter(|_| ours != plain) {
                let buckets = Buckets { count: 61, hash_fields: vec!["a".into(), "c".into()], rule };
                assert_eq!(buckets.of(&ours), buckets.of(&plain), "{ours}");
                assert_eq!(without_lengths(&ours), Some(&*plain));
            }
            assert_eq!(owners.insert(ours.clone(), number), None, "{ours}");
        }
    }

    #[test]
    fn a_key_that_reads_only_one_way_keeps_hudis_spelling() {
        let text = |value| StringArray::from(vec![value]);
        for (a, b) in [("1,2", "3:4"), (",b:", "x"), ("x", "y,b:"), ("x,a:y", "z,c:1"), ("", "__null"), ("b:", ",")] {
            let (ours, plain) = spell(&[("a", &text(a)), ("b", &text(b))]);
            assert_eq!(ours, plain);
        }
        assert_eq!(spell(&[("a", &Int64Array::from(vec![1])), ("b", &text("2,b:3"))]).0, "a:1,b:2,b:3");
        assert_eq!(spell(&[("a", &text("1")), ("b", &text("2,b:3"))]).0, "key-lengths:1/5,a:1,b:2,b:3");
    }
}
