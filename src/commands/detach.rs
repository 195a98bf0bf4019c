//! `anabranch detach`.

use crate::{
    config::{ConfigArgs, Purpose},
    console,
    failure::{Failure, Outcome},
};

/// Removes what the job has made in its source, such as a replication slot. The job must be stopped
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArgs,

    /// Only prints what would be removed. Works while the job runs
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let job = self.config.checked(Purpose::BoundedRun).job.ok_or(Failure::BadConfig)?;
        let Some(attachment) = job.source.capabilities().attachment else {
            return Err(Failure::Usage("`detach` is for a source that is a database".into()));
        };
        let _lease = if self.dry_run { None } else { anabranch_engine::take_lease(&job).await? };
        let removed = attachment.detach(self.dry_run).await?;
        if removed.is_empty() {
            return console::print("The source holds nothing of this job.\n");
        }
        let (verb, needs) = if self.dry_run { ("Would remove", "would need") } else { ("Removed", "needs") };
        let mut text: String = removed.iter().map(|thing| format!("{verb} {}.\n", console::one_line(thing))).collect();
        text += &format!("The sinks and `state` stay as they are. A later run {needs} `--resync`.\n");
        console::print(console::masked(&text))
    }
}
