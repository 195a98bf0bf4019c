//! Hands compaction plans to Spark. `spark-submit` gets arguments, and no shell is involved.

use std::process::{Command, Stdio};

use anabranch_api::{Error, Result};
use anabranch_client_hudi::table::Table;

use crate::settings::Settings;

const SCRIPT: &str = include_str!("spark_compaction.py");
/// The script is stored inside the table, so that the command that `--dry-run` prints names no temporary file.
const SCRIPT_PATH: &str = ".hoodie/.anabranch/spark_compaction.py";

fn command_line(table: &Table, settings: &Settings, plan: &str) -> Vec<String> {
    let program =
        settings.config.spark_submit.as_ref().map_or("spark-submit".into(), |path| path.0.display().to_string());
    let for_hadoop = |path| {
        let path = table.storage.full_path(path);
        path.strip_prefix("s3://").map_or(path.clone(), |rest| format!("s3a://{rest}"))
    };
    let job = [for_hadoop(SCRIPT_PATH), for_hadoop(""), plan.to_owned(), table.definition.version.to_string()];
    [program].into_iter().chain(settings.spark_arguments.iter().cloned()).chain(job).collect()
}

/// The command as it would be typed into a shell.
pub(super) fn describe(table: &Table, settings: &Settings, plan: &str) -> String {
    anabranch_api::shell_words(command_line(table, settings, plan))
}

pub(super) fn compact(table: &Table, settings: &Settings, plan: &str) -> Result<()> {
    table.check_still_writable()?;
    table.storage.put(SCRIPT_PATH, SCRIPT)?;
    let words = command_line(table, settings, plan);
    let status = Command::new(&words[0]).args(&words[1..]).stdin(Stdio::null()).stdout(std::io::stderr()).status();
    let status = status.map_err(|cause| {
        Error::failed(format!("cannot run {}: {cause}", words[0]))
            .with_hint("put it in PATH, or set `spark.submit` on the sink")
    })?;
    if table.timeline()?.is_committed(plan) {
        return Ok(());
    }
    Err(Error::failed(format!(
        "Spark did not complete the compaction {plan} of {} ({status})",
        table.storage.location()
    ))
    .with_hint("see its output above; Spark needs the Hudi bundle, as in `--jars=...` in `spark.parameters`"))
}
