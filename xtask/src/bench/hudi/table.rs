//! What a run left on disk.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::process;

/// For each table, what is wrong with its rows, if anything.
pub(super) fn compare_with_model(events: u64, tables: &[&Path]) -> Result<Vec<Option<String>>> {
    let printed = process::stdout(super::spark("check_tables.py").arg(events.to_string()).args(tables))?;
    let verdicts: Vec<_> = serde_json::from_str(&printed)?;
    ensure!(verdicts.len() == tables.len(), "{} verdicts for {} tables", verdicts.len(), tables.len());
    Ok(verdicts)
}

pub(super) fn completed_instants(table: &Path, action: &str) -> Result<u64> {
    // Table version 8 moved the timeline into a folder of its own.
    let newer = table.join(".hoodie/timeline");
    let timeline = if newer.is_dir() { newer } else { table.join(".hoodie") };
    let mut count = 0;
    for entry in fs::read_dir(&timeline).with_context(|| format!("cannot list {}", timeline.display()))? {
        count += u64::from(entry?.path().extension().is_some_and(|extension| extension == action));
    }
    Ok(count)
}

/// Without the `.crc` files that Hadoop adds on a local disk only.
pub(super) fn bytes_on_disk(folder: &Path) -> Result<u64> {
    let mut total = 0;
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let path = entry?.path();
        if path.is_dir() {
            total += bytes_on_disk(&path)?;
        } else if path.extension().is_none_or(|extension| extension != "crc") {
            total += path.metadata()?.len();
        }
    }
    Ok(total)
}
