//! `anabranch read`.

use std::io::{self, Write};

use anabranch_api::json_rows;

use super::selection::Selection;
use crate::{
    console,
    failure::{Failure, Outcome},
    memory,
};

/// Prints a sink's current rows as JSON lines. Works while the job runs
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let mut job = self.selection.job()?;
        tokio::spawn(memory::give_back_near(job.memory_limit_bytes));
        let [target] = &self.selection.targets(&mut job, false).await?[..] else {
            let (flag, names) = match self.selection.sink {
                None if job.sinks.len() > 1 => ("--sink", job.sinks.clone()),
                _ => ("--table", job.tables.iter().map(|table| table.spec.name.clone()).collect()),
            };
            let names = names.join(", ");
            return Err(Failure::Usage(format!("the job has several to read; choose one with {flag}: {names}")));
        };
        let mut rows = target.sink.read(job.memory_limit_bytes).await?;
        let mut out = io::stdout().lock();
        let mut lines = Vec::new();
        let mut written = Ok(());
        while written.is_ok()
            && let Some(batch) = rows.recv().await
        {
            lines.clear();
            written = json_rows::write(&mut lines, &batch?).and_then(|()| out.write_all(&lines));
        }
        console::stdout_outcome(written.and_then(|()| out.flush()))
    }
}
