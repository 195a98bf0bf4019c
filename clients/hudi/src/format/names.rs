//! The names of data files.

/// The file that makes a folder a partition.
pub const PARTITION_MARKER: &str = ".hoodie_partition_metadata";

/// What a data file's name says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileName<'a> {
    pub file_id: &'a str,
    /// The instant of the write that made the file. A log in table version 6 has the instant of its slice instead.
    pub instant: &'a str,
    /// `None` for a base file.
    pub log_version: Option<u32>,
}

impl<'a> FileName<'a> {
    /// Returns `None` unless this is the name of a base file or a log.
    pub fn parse(name: &'a str) -> Option<Self> {
        if let Some(log) = name.strip_prefix('.') {
            let ((file_id, instant), rest) =
                log.split_once(".log.").and_then(|(a, b)| Some((a.split_once('_')?, b)))?;
            // Checksum and change-data files extend a log's name.
            let version = rest.split('_').next().filter(|_| !rest.contains(['.', '#']))?;
            return Some(Self { file_id, instant, log_version: Some(version.parse().ok()?) });
        }
        let (file_id, rest) = name.strip_suffix(".parquet")?.split_once('_')?;
        Some(Self { file_id, instant: rest.rsplit_once('_')?.1, log_version: None })
    }
}

/// The last part of a path.
pub(crate) fn of_path(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The name of a base file. `attempt` tells apart the files that one instant writes for one file group.
pub fn base(file_id: &str, attempt: u32, instant: &str) -> String {
    format!("{file_id}_0-0-{attempt}_{instant}.parquet")
}

/// The name of a log. Its write token is the time of day of the instant `written_at`.
///
/// In version 6 a write that was rolled back and its successor would otherwise use the same name, and a delayed request
/// of the first could replace the file of the second.
pub fn log(file_id: &str, instant: &str, version: u32, written_at: &str) -> String {
    let token = written_at.get("yyyyMMdd".len()..).and_then(|time| time.parse::<u32>().ok()).unwrap_or(0);
    format!(".{file_id}_{instant}.log.{version}_0-0-{token}")
}

/// Whether we would have given this name to a file of the write at `instant`, and to no other write's.
pub(crate) fn is_of_our_write(name: &str, instant: &str) -> bool {
    FileName::parse(name).is_some_and(|parsed| match parsed.log_version {
        Some(version) => name == log(parsed.file_id, parsed.instant, version, instant),
        None => parsed.instant == instant && name.contains("_0-0-"),
    })
}

/// A random id for a new file group, which starts with its bucket if it has one.
pub fn new_file_id(bucket: Option<u32>) -> String {
    let id = uuid::Uuid::new_v4().to_string();
    match bucket {
        Some(bucket) => format!("{bucket:08}{}-0", &id[8..]),
        None => format!("{id}-0"),
    }
}

/// The id that all concurrent writers give the file group of a bucket, Hudi's own too. An id that a commit has replaced
/// cannot be used again, so the next `generation` takes its place.
pub fn common_file_id(bucket: u32, generation: u32) -> String {
    format!("{bucket:08}-0000-0000-0000-000000000000-{generation}")
}

/// The bucket that a file id starts with.
pub fn bucket_of(file_id: &str) -> Option<u32> {
    file_id.get(..8).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_data_files_parse() {
        let parsed = |name| FileName::parse(name).map(|name| (name.file_id, name.instant, name.log_version));
        assert_eq!(parsed("a-0_1-22-3_2026.parquet"), Some(("a-0", "2026", None)));
        assert_eq!(parsed(".a-0_2026.log.12_1-22-3"), Some(("a-0", "2026", Some(12))));
        for other in [".a-0_1-2-3_2026.parquet.crc", "..a-0_2026.log.1_1-2-3.crc", ".a-0_2026.log.1_1-2-3.cdc"] {
            assert_eq!(parsed(other), None, "{other}");
        }
    }
}
