//! `anabranch run`.

use std::{
    env,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Error, cluster::Shard};
use anabranch_engine::{
    self as engine, CancellationToken, Figures, Job, LaneProgress, LaneState, Progress, RunOptions,
};
use tokio::signal::unix::{SignalKind, signal};

use super::selection::Selection;
use crate::{
    config::{Checked, ConfigArgs, Purpose},
    console::{self, counted},
    failure::{Failure, Outcome},
    memory,
    monitor::{Monitor, terminal},
};

/// Signals this close together count as one. GNU `timeout` signals both the process and its group.
const SAME_SIGNAL: Duration = Duration::from_millis(500);

/// Replicates until stopped. SIGINT and SIGTERM commit and exit
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArgs,

    /// Replicates up to the source's end as of the start, commits and exits
    #[arg(long)]
    once: bool,

    /// Runs only the tables that fall to this one of COUNT processes, counted from 0, as in 0/3
    #[arg(long, value_name = "INDEX/COUNT")]
    shard: Option<Shard>,

    /// From a database or Kudu: first writes every row again and deletes the sinks' other rows, whatever their positions are
    #[arg(long)]
    resync: bool,

    /// Limits --resync to this sink
    #[arg(long, value_name = "NAME", requires = "resync")]
    sink: Option<String>,

    /// Limits --resync to this table
    #[arg(long, value_name = "NAME", requires = "resync")]
    table: Option<String>,

    /// Goes on after `computed`, `filter` or `write-as` has changed, and leaves the rows so far as they are
    #[arg(long)]
    keep_old_rows: bool,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let purpose = if self.once { Purpose::BoundedRun } else { Purpose::EndlessRun };
        let Checked { job, http_address, source_type, .. } = self.config.checked(purpose);
        let job = job.ok_or(Failure::BadConfig)?;
        if self.resync && job.source.capabilities().snapshot.is_none() {
            return Err(Failure::Usage(
                "--resync needs a source that holds whole tables, as a database or Kudu does".into(),
            ));
        }
        if job.journal.is_some() && self.shard.is_some() {
            let message =
                "this source can be read only once, so a single process must run the whole job, without --shard";
            return Err(Failure::Usage(message.into()));
        }
        if job.group.is_some() && (self.shard.is_some() || (self.resync && !self.once)) {
            let message = "`cluster.group` divides the work, so --shard cannot be used, and --resync needs --once";
            return Err(Failure::Usage(message.into()));
        }
        let bar = terminal::start_bar(self.once);
        let began = Instant::now();
        let is_watched = http_address.is_some() || (bar.is_some() && !self.once);
        let progress = Arc::new(if is_watched { Progress::watched() } else { Progress::default() });
        let monitor = Monitor::new(&job.name, source_type, &progress);
        let result = super::block_on(async {
            let _serving = monitor.start(http_address.as_deref()).await?;
            tokio::select! {
                never = memory::give_back_near(job.memory_limit_bytes) => match never {},
                result = self.replicate(job, &progress) => result,
                () = terminal::show(&monitor, bar.as_ref()) => Ok(()),
            }
        });
        console::end_progress();
        let has_done = |figures: Figures| figures.commits + figures.set_aside > 0;
        let committed: Vec<_> = progress.lanes().into_iter().filter(|lane| has_done(lane.figures())).collect();
        if result.is_ok() || !committed.is_empty() {
            console::eprint(&summary(&progress, began.elapsed()));
        }
        if let (Ok(()), true, [lane, ..]) = (&result, self.once, &committed[..]) {
            console::eprint(&format!("\nTo see the rows:\n  {}\n", read_command(lane)));
        }
        result
    }

    async fn replicate(&self, job: Job, progress: &Arc<Progress>) -> Outcome {
        let listen = |kind| signal(kind).map_err(|cause| Error::io("cannot listen for signals", &cause));
        let mut interrupt = listen(SignalKind::interrupt())?;
        let mut terminate = listen(SignalKind::terminate())?;
        tracing::info!("job {}: starting", job.name);
        let mut resync = Vec::new();
        if self.resync {
            let selection =
                Selection { config: self.config.clone(), sink: self.sink.clone(), table: self.table.clone() };
            let chosen = selection.targets(&mut job.clone(), true).await?;
            resync.extend(chosen.into_iter().map(|target| (target.sink_name, target.table_name)));
        }
        let shutdown = CancellationToken::new();
        let options = RunOptions {
            once: self.once,
            resync,
            keeps_old_rows: self.keep_old_rows,
            shard: self.shard,
            shutdown: shutdown.clone(),
            progress: progress.clone(),
            mask: console::masked,
        };
        let mut run = std::pin::pin!(engine::run(job, options));
        let mut first_signal: Option<Instant> = None;
        loop {
            tokio::select! {
                result = &mut run => return Ok(result?),
                _ = async { tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} } } => {
                    if first_signal.is_some_and(|first| first.elapsed() > SAME_SIGNAL) {
                        let error = Error::failed("stopped by a second signal, before the last commit");
                        return Err(error.with_hint("nothing is lost: the next run reads those changes again").into());
                    }
                    if first_signal.is_none() {
                        first_signal = Some(Instant::now());
                        tracing::info!("committing and stopping");
                        shutdown.cancel();
                    }
                }
            }
        }
    }
}

fn summary(progress: &Progress, elapsed: Duration) -> String {
    let lines = progress.lanes().into_iter().map(|lane| {
        let figures = lane.figures();
        let Figures { commits, committed, set_aside, .. } = figures;
        let mut done = match commits {
            0 if set_aside > 0 => "no change".to_owned(),
            0 => "nothing new".to_owned(),
            _ => format!("{} in {}", counted(committed, "change"), counted(commits, "commit")),
        };
        if set_aside > 0 {
            done += &format!(", {} set aside", counted(set_aside, "record"));
        }
        if figures.state() == LaneState::Failed {
            done += ", failed";
        }
        if !lane.target.is_empty() {
            done += &format!(" ({})", lane.target);
        }
        format!("  sink {}, table {}: {done}\n", lane.sink, lane.table)
    });
    format!("Ran for {:.1} s.\n{}", elapsed.as_secs_f64(), lines.collect::<String>())
}

/// This command line, turned into a `read`.
fn read_command(lane: &LaneProgress) -> String {
    let mut words: Vec<_> = env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    words.retain(|word| !["--once", "--resync", "--keep-old-rows"].contains(&word.as_str()));
    if let Some(at) = words.iter().position(|word| word.split('=').next() == Some("--shard")) {
        words.drain(at..if words[at] == "--shard" { at + 2 } else { at + 1 });
    }
    words.iter_mut().skip(1).take(1).for_each(|command| *command = "read".into());
    for (flag, name) in [("--sink", &lane.sink), ("--table", &lane.table)] {
        if words.iter().all(|word| word.split('=').next() != Some(flag)) {
            words.extend([flag.to_owned(), name.clone()]);
        }
    }
    anabranch_api::shell_words(words)
}
