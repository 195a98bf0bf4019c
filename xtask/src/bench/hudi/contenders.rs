//! One timed run of either side.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{COMMITS, TIME_LIMIT, table};
use crate::process;

/// The work that both sides do.
pub(super) struct Task {
    pub(super) broker: String,
    pub(super) events: u64,
    /// Commits between compactions; 0 for none.
    pub(super) compact_every: u64,
}

pub(super) struct Run {
    pub(super) table: PathBuf,
    pub(super) figures: Figures,
}

#[derive(Serialize)]
pub(super) struct Figures {
    /// With start-up.
    pub(super) events_per_s: f64,
    /// Over the second half of the commits. Spark only.
    pub(super) warm_events_per_s: Option<f64>,
    pub(super) cpu_s: f64,
    pub(super) peak_rss_mb: f64,
    pub(super) bytes_on_disk: f64,
}

/// What `measure.py` and `spark_job.py` print.
#[derive(Deserialize)]
struct Measurement {
    wall_s: f64,
    warm_events_per_s: Option<f64>,
    cpu_s: f64,
    peak_rss_mb: f64,
}

impl Task {
    pub(super) fn run_anabranch(&self, binary: &Path, settings: &[String], folder: &Path) -> Result<Run> {
        create_empty(folder)?;
        let config = folder.join("job.yaml");
        fs::write(&config, self.anabranch_config())?;
        let mut command = Command::new("python3");
        command.arg(super::script("measure.py")).arg(TIME_LIMIT).current_dir(folder);
        command.arg(binary).arg("run").arg(config).arg("--once");
        command.args(settings.iter().flat_map(|setting| ["--set", setting]));
        self.measure(&mut command, folder.join("orders"))
    }

    pub(super) fn run_spark(&self, folder: &Path) -> Result<Run> {
        create_empty(folder)?;
        let table = folder.join("orders");
        let mut command = super::spark("spark_job.py");
        command.args(["--broker", &self.broker]).arg("--table").arg(&table);
        command.arg("--checkpoint").arg(folder.join("checkpoint"));
        command.args(["--commit-rows", &self.commit_rows().to_string()]);
        command.args(["--compact-every", &self.compact_every.to_string()]);
        self.measure(&mut command, table)
    }

    fn anabranch_config(&self) -> String {
        let Self { broker, compact_every, .. } = self;
        let commit_rows = self.commit_rows();
        let mode = if *compact_every > 0 { "compaction.mode: synchronous" } else { "" };
        format!(
            "\
source:
  type: kafka
  topic: orders
  format: debezium-json
  properties.bootstrap.servers: {broker}
tables:
  orders:
    key: [id]
sinks:
  lake:
    type: hudi
    path: ./${{table}}
    hoodie.datasource.write.partitionpath.field: day
    hoodie.bucket.index.num.buckets: 4
    commit-rows: {commit_rows}
    commit-interval: 1h
    compaction.delta_commits: {compact_every}
    {mode}
"
        )
    }

    fn commit_rows(&self) -> u64 {
        self.events.div_ceil(COMMITS)
    }

    fn measure(&self, command: &mut Command, table: PathBuf) -> Result<Run> {
        let Measurement { wall_s, warm_events_per_s, cpu_s, peak_rss_mb } =
            serde_json::from_str(&process::stdout(command)?)?;
        let events_per_s = self.events as f64 / wall_s;
        let bytes_on_disk = table::bytes_on_disk(&table)? as f64;
        Ok(Run { table, figures: Figures { events_per_s, warm_events_per_s, cpu_s, peak_rss_mb, bytes_on_disk } })
    }
}

/// A table left by an earlier run would leave this one nothing to do.
fn create_empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir_all(folder)?)
}
