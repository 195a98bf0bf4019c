//! `anabranch run`.

use std::{
    env,
    time::{Duration, Instant},
};

use anabranch_core::{
    Error,
    engine::{self, CancellationToken, Job, LaneProgress, Progress, RunOptions},
};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    config::{ConfigArgs, Purpose},
    console,
    failure::Outcome,
};

const BAR_PERIOD: Duration = Duration::from_millis(100);
const BAR_STEPS: u64 = 1000;
/// Without a terminal, progress is a log line this often.
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Replicates until stopped. SIGINT and SIGTERM commit and exit
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArgs,

    /// Replicates up to the source's end as of the start, commits and exits
    #[arg(long)]
    once: bool,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let job = self.config.job(if self.once { Purpose::BoundedRun } else { Purpose::EndlessRun })?;
        let (progress, began) = (Progress::of(&job), Instant::now());
        let bar = console::start_progress(progress_bar(self.once));
        let result = super::block_on(self.replicate(job, &progress, bar.as_ref()))?;
        console::end_progress();
        let committed: Vec<_> = progress.lanes().iter().filter(|lane| lane.commits() > 0).collect();
        if result.is_ok() || !committed.is_empty() {
            console::eprint(&summary(&progress, began.elapsed()));
        }
        if let (Ok(()), true, [lane, ..]) = (&result, self.once, &committed[..]) {
            console::eprint(&format!("\nTo see the rows:\n  {}\n", read_command(lane)));
        }
        result
    }

    async fn replicate(&self, job: Job, progress: &std::sync::Arc<Progress>, bar: Option<&ProgressBar>) -> Outcome {
        let listen = |kind| signal(kind).map_err(|cause| Error::io("cannot listen for signals", &cause));
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        tracing::info!("job {}: starting", job.name);
        let shutdown = CancellationToken::new();
        let options = RunOptions { once: self.once, shutdown: shutdown.clone(), progress: progress.clone() };
        let mut run = std::pin::pin!(engine::run(job, options));
        let mut ticks = tokio::time::interval(if bar.is_some() { BAR_PERIOD } else { LOG_PERIOD });
        let mut logged = status(progress);
        loop {
            tokio::select! {
                result = &mut run => return Ok(result?),
                _ = async { tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} } } => {
                    if shutdown.is_cancelled() {
                        let error = Error::failed("stopped by a second signal, before the last commit");
                        return Err(error.with_hint("nothing is lost: the next run reads those changes again").into());
                    }
                    tracing::info!("committing and stopping");
                    shutdown.cancel();
                }
                _ = ticks.tick() => match (bar, status(progress)) {
                    (Some(bar), status) => {
                        let slowest = progress.lanes().iter().map(LaneProgress::fraction_read).fold(1.0, f64::min);
                        bar.set_position((slowest * BAR_STEPS as f64) as u64);
                        bar.set_message(status);
                    }
                    (None, status) if status != logged => {
                        tracing::info!("{status}");
                        logged = status;
                    }
                    _ => {}
                },
            }
        }
    }
}

fn progress_bar(once: bool) -> ProgressBar {
    let template = if once { "{bar:30} {percent:>3}%, {eta} left: {msg}" } else { "{spinner} {elapsed}: {msg}" };
    ProgressBar::new(BAR_STEPS)
        .with_style(ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar()))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

fn status(progress: &Progress) -> String {
    let total = |count: fn(&LaneProgress) -> u64| progress.lanes().iter().map(count).sum();
    format!(
        "{} committed, {} waiting",
        counted(total(LaneProgress::committed), "change"),
        HumanCount(total(LaneProgress::waiting))
    )
}

fn summary(progress: &Progress, elapsed: Duration) -> String {
    let lines = progress.lanes().iter().map(|lane| {
        let done = match lane.commits() {
            0 => "nothing new".to_owned(),
            commits => format!("{} in {}", counted(lane.committed(), "change"), counted(commits, "commit")),
        };
        format!("  sink {}, table {}: {done} ({})\n", lane.sink, lane.table, lane.target)
    });
    format!("Ran for {:.1} s.\n{}", elapsed.as_secs_f64(), lines.collect::<String>())
}

/// This command line, turned into a `read`.
fn read_command(lane: &LaneProgress) -> String {
    let mut words: Vec<_> = env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    words.retain(|word| word != "--once");
    words.iter_mut().skip(1).take(1).for_each(|command| *command = "read".into());
    words.extend(["--sink", &lane.sink, "--table", &lane.table].map(str::to_owned));
    anabranch_core::shell_words(words)
}
