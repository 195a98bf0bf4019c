//! Lists the files that an instant is about to write, so that whoever rolls it back, Spark too, finds them.

use anabranch_api::Result;
use anabranch_storage::{Storage, join};

use crate::format::names::{self, FileName};

pub(crate) const ROOT: &str = ".hoodie/.temp";

pub(crate) fn folder(instant: &str) -> String {
    join(ROOT, instant)
}

/// Writes one marker file. `number` counts the calls for this instant, from 0.
pub(crate) fn write(storage: &Storage, table_version: u32, instant: &str, number: u32, paths: &[String]) -> Result<()> {
    if number == 0 {
        storage.put(&join(&folder(instant), "MARKERS.type"), "TIMELINE_SERVER_BASED")?;
    }
    let lines = paths.iter().map(|path| {
        let name = FileName::parse(names::of_path(path));
        let is_append = table_version < 8 && name.is_some_and(|name| name.log_version.is_some());
        format!("{path}.marker.{}\n", if is_append { "APPEND" } else { "CREATE" })
    });
    storage.put(&join(&folder(instant), &format!("MARKERS{number}")), lines.collect::<String>())
}

/// Whether any program has announced a file for the instant. Hudi's writers have several forms of markers.
pub(crate) fn exist(storage: &Storage, instant: &str) -> Result<bool> {
    let listing = storage.list(&folder(instant))?;
    Ok(!listing.folders.is_empty() || listing.files.iter().any(|file| !file.name.contains("MARKERS.type")))
}

pub(crate) fn read(storage: &Storage, instant: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for file in storage.list(&folder(instant))?.files {
        if file.name.strip_prefix("MARKERS").is_some_and(|number| number.parse::<u32>().is_ok()) {
            let bytes = storage.get(&join(&folder(instant), &file.name))?;
            let lines = String::from_utf8_lossy(&bytes);
            paths.extend(lines.lines().filter_map(|line| Some(line.rsplit_once(".marker.")?.0.to_owned())));
        }
    }
    Ok(paths)
}
