//! Tells from their names which files were rotated out of which.

use anabranch_storage::join;
use jiff::Timestamp;

use super::{
    folder::InputFile,
    log::{Age, COMPRESSIONS, Generation, Log, extension_start, without_compression},
    order::{self, TELLING_GAP},
};
use crate::folder_columns::FolderColumns;

const EXTENSIONS: [&str; 8] = ["json", "jsonl", "ndjson", "csv", "tsv", "txt", "log", "parquet"];

/// A file, with the name of the log that it is part of.
pub(super) type Member = (String, Generation);

/// Finds the log that a file belongs to. `time_of` gives the modification time of the file with a given name, or `None`
/// if there is no such file.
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

/// Collects a folder's files into logs. If `source.path` does not match a log's name, only those of its files count
/// that it does match.
pub(super) fn group(
    mut members: Vec<Member>,
    folder: &str,
    columns: &FolderColumns,
    is_named: impl Fn(&str) -> bool,
) -> Vec<Log> {
    members.retain(|(name, generation)| generation.is_named || is_named(name));
    members.sort_by(|(a, _), (b, _)| a.cmp(b));
    let mut logs = Vec::new();
    let mut members = members.into_iter().peekable();
    while let Some((name, first)) = members.next() {
        // Most logs are one file, and another path or room for more files would take much of a listing's memory.
        let path = join(folder, &name);
        let path = if *first.file.path == path { first.file.path.clone() } else { path.into() };
        let mut generations = vec![first];
        while let Some((_, generation)) = members.next_if(|(other, _)| *other == name) {
            generations.push(generation);
        }
        order::sort(&mut generations);
        logs.push(Log { path, columns: columns.clone(), generations });
    }
    logs
}

/// The name that a rotated file had before. An export in parts, such as `part.1.csv`, looks the same. So a file with
/// the former name must exist, unless the number or date follows the extension.
fn rotated_from(name: &str, exists: impl Fn(&str) -> bool) -> Option<(String, Age)> {
    let plain = without_compression(name);
    let (stem, extension) = plain.split_at(extension_start(plain, &EXTENSIONS).unwrap_or(plain.len()));
    // Before an extension, `_` starts the date of an export more often than that of a log.
    let separators: &[char] = if extension.is_empty() { &['.', '-', '_'] } else { &['.', '-'] };
    stem.match_indices(separators).find_map(|(at, separator)| {
        let start = &stem[..at];
        let mark = &stem[at + 1..];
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

/// As [`rotated_from`], for ambiguous names such as `log.jsonl.01` or `log_20240301.jsonl`. Such a file must be older
/// than its log. The rules are looser if `source.path` does not match the file, since it is then read only if its
/// records are those of the log.
fn set_aside_from(
    file: &InputFile,
    is_named: bool,
    time_of: impl Fn(&str) -> Option<Timestamp>,
) -> Option<(String, Age)> {
    let plain = without_compression(&file.info.name);
    let (stem, extension) = plain.split_at(extension_start(plain, &EXTENSIONS).unwrap_or(plain.len()));
    stem.match_indices(['.', '-', '_']).find_map(|(at, _)| {
        let former = format!("{}{extension}", &stem[..at]);
        let mark = &stem[at + 1..];
        extension_start(&former, &EXTENSIONS)?;
        let gap = time_of(&former)?.duration_since(file.info.modified);
        let age = match mark {
            _ if gap.is_negative() => None,
            "old" => Some(Age::Suffixed),
            _ if !extension.is_empty() => {
                (is_date(mark) && (gap >= TELLING_GAP || !is_named)).then(|| Age::Dated(mark.to_owned()))
            }
            // Copying a folder in name order writes the log first. So a file that is older at all was not just copied.
            _ if is_named => gap.is_positive().then_some(Age::Suffixed),
            // An editor's `.bak` file starts with the same records as the edited file, so only a number counts here.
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
