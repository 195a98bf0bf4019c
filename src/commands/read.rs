//! `anabranch read`.

use std::io::{self, BufWriter, Write};

use anabranch_core::json_rows;

use super::selection::Selection;
use crate::{
    config::{ConfigArgs, Purpose},
    console,
    failure::{Failure, Outcome},
};

/// Prints a sink's current rows as JSON lines. Works while the job runs
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let job = self.config.job(Purpose::BoundedRun)?;
        let [target] = &self.selection.targets(&job)?[..] else {
            let flag = if self.selection.sink.is_none() && job.sinks.len() > 1 { "--sink" } else { "--table" };
            return Err(Failure::Usage(format!("the job has several to read; choose one with {flag}")));
        };
        super::block_on(async {
            let mut rows = target.sink.read(job.memory_limit_bytes).await?;
            let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
            let mut written = Ok(());
            while written.is_ok()
                && let Some(batch) = rows.recv().await
            {
                written = json_rows::write(&mut out, &batch?);
            }
            console::stdout_outcome(written.and_then(|()| out.flush()))
        })?
    }
}
