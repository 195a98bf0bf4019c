//! Tells from their names which files were rotated out of which.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_storage::join;
use jiff::Timestamp;

use super::{
    InputFile,
    order::{self, TELLING_GAP},
};
use crate::folder_columns::FolderColumns;

const COMPRESSIONS: [&str; 3] = ["gz", "zst", "zstd"];
const EXTENSIONS: [&str; 8] = ["json", "jsonl", "ndjson", "csv", "tsv", "txt", "log", "parquet"];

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
    /// As `log.jsonl.old`, which only its time puts in order.
    Suffixed,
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
}

impl Generation {
    /// Its path before it was compressed.
    pub(crate) fn plain_path(&self) -> &str {
        without_compression(&self.file.path)
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.plain_path().len() < self.file.path.len()
    }
}

/// A file, with the name of the log that it is part of.
pub(super) type Member = (String, Generation);

/// `time_of` tells when the file of some name was written, if there is one that this may have been rotated out of.
pub(super) fn member(
    file: InputFile,
    is_named: bool,
    rotates: bool,
    time_of: impl Fn(&str) -> Option<Timestamp>,
) -> Member {
    let by_name = || rotated_from(&file.info.name, |log| time_of(log).is_some());
    let rotated = rotates.then(|| by_name().or_else(|| set_aside_from(&file, is_named, &time_of))).flatten();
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
    logs.values_mut().for_each(|log| order::sort(&mut log.generations));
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

/// The same for names that other files have too, such as `log.jsonl.01` or `log_20240301.jsonl`. Such a file must be
/// older than its log. A wrong guess costs less if `path` does not name it, since its records must then match.
fn set_aside_from(
    file: &InputFile,
    is_named: bool,
    time_of: impl Fn(&str) -> Option<Timestamp>,
) -> Option<(String, Age)> {
    let plain = without_compression(&file.info.name);
    let (stem, extension) = plain.split_at(extension_start(plain, &EXTENSIONS).unwrap_or(plain.len()));
    stem.match_indices(['.', '-', '_']).find_map(|(at, _)| {
        let (former, mark) = (format!("{}{extension}", &stem[..at]), &stem[at + 1..]);
        extension_start(&former, &EXTENSIONS)?;
        let gap = time_of(&former)?.duration_since(file.info.modified);
        let age = match mark {
            _ if gap.is_negative() => None,
            "old" => Some(Age::Suffixed),
            _ if !extension.is_empty() => {
                (is_date(mark) && (gap >= TELLING_GAP || !is_named)).then(|| Age::Dated(mark.to_owned()))
            }
            // A copy in the order of the names writes the log first, so any gap tells.
            _ if is_named => gap.is_positive().then_some(Age::Suffixed),
            // An editor's `.bak` starts with the same records as the file that was mended.
            _ => mark.starts_with(|first: char| first.is_ascii_digit()).then_some(Age::Suffixed),
        };
        Some((former, age?))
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
