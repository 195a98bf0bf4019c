//! What the simulations share: seeded faults, and processes that run on a paused clock.

use std::{env, sync::Arc, thread, time::Duration};

use anabranch_api::{DEFAULT_LEASE_TERM, Error, Result, Source};
use fastrand::Rng;
use tokio::time::sleep;

use crate::{CancellationToken, Job, JobTable, RunOptions, run};

pub(super) struct Faults {
    pub(super) random: Rng,
    /// The chance that a call goes wrong.
    pub(super) percent: u8,
    /// The hazards so far: one lies before and after each effect of a call.
    pub(super) steps: u64,
    /// The step that is never taken, and the sign that it was reached.
    pub(super) crash: Option<(u64, CancellationToken)>,
}

impl Faults {
    pub(super) fn new(mut random: Rng) -> Self {
        Self { percent: random.u8(0..25), random, steps: 0, crash: None }
    }

    /// Takes a moment, so that a crash can fall here, and may stall or fail.
    pub(super) fn hazard(&mut self) -> impl Future<Output = Result<()>> + use<> {
        self.steps += 1;
        let crash = self.crash.as_ref().filter(|(step, _)| *step <= self.steps);
        let crashes = crash.inspect(|(_, reached)| reached.cancel()).is_some();
        let (millis, fails) = match (self.random.u8(0..100) < self.percent, self.random.bool()) {
            (true, true) => (self.random.u64(100..4000), false),
            (is_fault, _) => (self.random.u64(0..10), is_fault),
        };
        async move {
            if crashes {
                std::future::pending::<()>().await;
            }
            sleep(Duration::from_millis(millis)).await;
            if fails { Err(Error::unavailable("a scripted fault")) } else { Ok(()) }
        }
    }
}

/// The tasks that `future` has started are dropped at its end, as in a crash.
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(future)
}

pub(super) fn scripted_job(source: Arc<dyn Source>, sinks: usize, tables: Vec<Arc<JobTable>>) -> Job {
    Job {
        name: "simulation".into(),
        state: None,
        lease_term: DEFAULT_LEASE_TERM,
        group: None,
        memory_limit_bytes: 40_000,
        source,
        sinks: (0..sinks).map(|sink| sink.to_string()).collect(),
        tables,
        journal: None,
        wanted: None,
        dead_letter_store: None,
        dead_letters: None,
    }
}

pub(super) fn run_options() -> RunOptions {
    RunOptions {
        shard: None,
        once: false,
        resync: Vec::new(),
        keeps_old_rows: false,
        shutdown: CancellationToken::new(),
        progress: Arc::default(),
        mask: str::to_owned,
    }
}

/// One process: it runs until `end` is ready, and is then killed, or first asked to stop.
pub(super) fn live(job: Job, is_killed: bool, end: impl Future<Output = ()>) -> Result<(), String> {
    live_with(job, run_options(), is_killed, end)
}

pub(super) fn live_with(
    job: Job,
    options: RunOptions,
    is_killed: bool,
    end: impl Future<Output = ()>,
) -> Result<(), String> {
    let shutdown = options.shutdown.clone();
    block_on(async {
        let running = tokio::spawn(run(job, options));
        end.await;
        if running.is_finished() {
            return Err(format!("the job ended by itself: {:?}", running.await));
        }
        if !is_killed {
            shutdown.cancel();
            // A commit that fails during a shutdown is an error of the run, and must lose nothing.
            let _ = running.await.map_err(|panic| panic.to_string())?;
        }
        Ok(())
    })
}

/// Shares the seeds among the cores. `ANABRANCH_TEST_SEEDS=N` runs more seeds, and `ANABRANCH_TEST_SEED=N` one alone.
pub(super) fn for_one_seed_in(stride: usize, check: fn(u64) -> Result<u64, String>) {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds =
        number("ANABRANCH_TEST_SEED").map_or(0..number("ANABRANCH_TEST_SEEDS").unwrap_or(2000), |seed| seed..seed + 1);
    let cores = thread::available_parallelism().unwrap().get();
    thread::scope(|scope| {
        for core in 0..cores {
            let share = seeds.clone().step_by(stride).skip(core).step_by(cores);
            scope.spawn(move || {
                for seed in share {
                    let steps = check(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
                    assert!(steps > 10, "seed {seed} has only {steps} steps");
                }
            });
        }
    });
}
