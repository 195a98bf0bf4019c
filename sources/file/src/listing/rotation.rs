//! Tells from their names which files were rotated out of which, and in what order.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use anabranch_core::storage::join;
use jiff::SignedDuration;

use super::{InputFile, natural_order};
use crate::folder_columns::FolderColumns;

const COMPRESSIONS: [&str; 3] = ["gz", "zst", "zstd"];
const EXTENSIONS: [&str; 8] = ["json", "jsonl", "ndjson", "csv", "tsv", "txt", "log", "parquet"];
/// Files that were written closer together than this were copied, and their times say nothing.
const TELLING_GAP: SignedDuration = SignedDuration::from_secs(2);

/// A file together with those that were rotated out of it. Most have none.
pub(crate) struct Log {
    /// The full path of the file that is written to, which may be absent.
    pub(crate) path: Arc<str>,
    pub(crate) columns: FolderColumns,
    /// The oldest first. Never empty.
    pub(crate) generations: Vec<Generation>,
}

pub(crate) struct Generation {
    pub(crate) file: InputFile,
    pub(crate) age: Age,
    /// Whether `path` takes it in. Otherwise it is read only for the rest of what was begun under the log's name.
    pub(crate) is_named: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Age {
    /// As `log.jsonl-20240301` or `log-2024-03-01.jsonl`, which keep their names.
    Dated(String),
    /// As `log.jsonl.1`, whose name the next rotation gives to another file.
    Numbered(u32),
    Current,
}

impl Log {
    /// The paths under which a position may know its files.
    pub(crate) fn streams(&self) -> Vec<Arc<str>> {
        let mut streams = vec![self.path.clone()];
        for rotated in self.generations.iter().filter(|generation| generation.age != Age::Current) {
            streams.extend([rotated.file.path.clone(), rotated.plain_path().into()]);
        }
        streams.sort();
        streams.dedup();
        streams
    }

    /// Its files that `path` takes in.
    pub(crate) fn named_files(&self) -> impl DoubleEndedIterator<Item = &InputFile> {
        self.generations.iter().filter(|generation| generation.is_named).map(|generation| &generation.file)
    }

    fn sort(&mut self) {
        self.generations.sort_by(|a, b| {
            let by_age = match (&a.age, &b.age) {
                (Age::Dated(a), Age::Dated(b)) => natural_order(a, b),
                (Age::Numbered(a), Age::Numbered(b)) => b.cmp(a),
                (Age::Current, Age::Current) => Ordering::Equal,
                (Age::Dated(_), _) | (_, Age::Current) => Ordering::Less,
                _ => Ordering::Greater,
            };
            by_age.then(b.is_compressed().cmp(&a.is_compressed())).then_with(|| a.file.path.cmp(&b.file.path))
        });
        let first_numbered = self.generations.partition_point(|generation| matches!(generation.age, Age::Dated(_)));
        if let [numbered @ .., current] = &mut self.generations[first_numbered..]
            && counts_up(numbered, current)
        {
            numbered.reverse();
        }
    }
}

/// Log4j 2 gives the newest file the highest number, which only the times show. `numbered` has that one first.
fn counts_up(numbered: &[Generation], current: &Generation) -> bool {
    let follows = |newer: &Generation, older: &Generation| {
        let gap = newer.file.info.modified.duration_since(older.file.info.modified);
        gap >= TELLING_GAP && newer.is_compressed() == older.is_compressed()
    };
    current.age == Age::Current
        && numbered.iter().all(|rotated| rotated.file.info.modified <= current.file.info.modified)
        && numbered.windows(2).all(|pair| follows(&pair[0], &pair[1]))
}

impl Generation {
    /// Its path before it was compressed.
    pub(crate) fn plain_path(&self) -> &str {
        without_compression(&self.file.path)
    }

    fn is_compressed(&self) -> bool {
        self.plain_path().len() < self.file.path.len()
    }
}

/// A file, with the name of the log that it is part of.
pub(super) type Member = (String, Generation);

/// `exists` tells whether there is a file of some name that it may have been rotated out of.
pub(super) fn member(file: InputFile, is_named: bool, rotates: bool, exists: impl Fn(&str) -> bool) -> Member {
    let rotated = rotates.then(|| rotated_from(&file.info.name, exists)).flatten();
    let (log_name, age) = rotated.unwrap_or_else(|| (file.info.name.clone(), Age::Current));
    (log_name, Generation { file, age, is_named })
}

/// The logs of one folder. Of one that is not `is_named`, only the files count that are named themselves.
pub(super) fn group(
    members: Vec<Member>,
    folder: &str,
    columns: &FolderColumns,
    is_named: impl Fn(&str) -> bool,
) -> Vec<Log> {
    let mut logs = BTreeMap::new();
    for (name, generation) in members.into_iter().filter(|(name, generation)| generation.is_named || is_named(name)) {
        let new =
            |name: &String| Log { path: join(folder, name).into(), columns: columns.clone(), generations: Vec::new() };
        logs.entry(name).or_insert_with_key(new).generations.push(generation);
    }
    logs.values_mut().for_each(Log::sort);
    logs.into_values().collect()
}

/// The name that a rotated file had. Parts such as `part.1.csv` look the same, so that one must exist unless the
/// mark follows its extension.
fn rotated_from(name: &str, exists: impl Fn(&str) -> bool) -> Option<(String, Age)> {
    let plain = without_compression(name);
    let (stem, extension) = plain.split_at(extension_start(plain, &EXTENSIONS).unwrap_or(plain.len()));
    // Before an extension, `_` starts the date of an export more often than that of a log.
    let separators: &[char] = if extension.is_empty() { &['.', '-', '_'] } else { &['.', '-'] };
    stem.match_indices(separators).find_map(|(at, separator)| {
        let (start, mark) = (&stem[..at], &stem[at + 1..]);
        let age = match mark.parse::<u32>() {
            _ if is_date(mark) => Age::Dated(mark.to_owned()),
            // Pieces from `split` have leading zeros.
            Ok(number) if separator == "." && number.to_string() == mark => Age::Numbered(number),
            _ => return None,
        };
        let former = format!("{start}{extension}");
        let follows_extension = extension.is_empty() && extension_start(start, &EXTENSIONS).is_some();
        (follows_extension || exists(&former)).then_some((former, age))
    })
}

/// As `20240301`, `2024-03-01T10-00-00.000`, `2024-03-01.2`, or seconds since 1970.
fn is_date(mark: &str) -> bool {
    let digits = mark.bytes().take_while(u8::is_ascii_digit).count();
    let starts_with_year = mark.starts_with("20") && (digits == 6 || (digits == 4 && mark.len() > 6));
    let is_numeric = mark.bytes().all(|byte| byte.is_ascii_digit() || b"-_.:TZ".contains(&byte));
    is_numeric && (starts_with_year || (digits >= 8 && !mark.starts_with('0')))
}

/// Where the last dot is, if one of `extensions` follows it.
fn extension_start(name: &str, extensions: &[&str]) -> Option<usize> {
    name.rfind('.').filter(|&dot| extensions.iter().any(|extension| name[dot + 1..].eq_ignore_ascii_case(extension)))
}

fn without_compression(name: &str) -> &str {
    &name[..extension_start(name, &COMPRESSIONS).unwrap_or(name.len())]
}

/// `shop.orders.1.jsonl.gz` is `shop.orders`.
pub(crate) fn without_extensions(mut name: &str) -> &str {
    let number_start = |name: &str| name.rfind('.').filter(|&dot| name[dot + 1..].parse::<u32>().is_ok());
    while let Some(dot) =
        extension_start(name, &COMPRESSIONS).or(extension_start(name, &EXTENSIONS)).or(number_start(name))
    {
        name = &name[..dot];
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotated_name_gives_the_log_and_a_part_does_not() {
        let former = |name| rotated_from(name, |name| ["a.jsonl", "syslog"].contains(&name)).map(|(name, _)| name);
        for name in ["a.jsonl.1", "a.jsonl.12.gz", "a.1.jsonl", "a.jsonl-20240301.zst", "a-2024-03-01.2.jsonl.gz"] {
            assert_eq!(former(name).as_deref(), Some("a.jsonl"), "{name}");
        }
        assert_eq!(former("syslog.2").as_deref(), Some("syslog"));
        assert_eq!(former("gone.log.2024-03-01_10").as_deref(), Some("gone.log"));
        for name in ["a.jsonl", "a.jsonl.gz", "a.jsonl.01", "a-1.jsonl", "a_20240301.jsonl", "b.1.jsonl", "part.2", "é"]
        {
            assert_eq!(former(name), None, "{name}");
        }
    }
}
