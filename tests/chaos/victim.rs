//! The running job, what each fault does to it, and how it must react.

use std::{process::Command, time::Duration};

use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::{
    faults::{Fault, Weights},
    stage::{REGION_SERVER, Server, Stage, TABLET_SERVER},
};
use crate::support::{
    job::Job,
    process::{Running, Signal},
    proxy::Direction,
    wait,
};

/// Under a limit on the size of files, a write then fails as on a full disk, while the log still gets out.
const WRAPPER: &str = r#"trap '' XFSZ; exec "$@" 2> >(exec cat >&2)"#;
const TIMEOUTS: [&str; 3] = [
    "--set=sinks.hbase.properties.hbase.rpc.timeout=8s",
    "--set=sinks.hbase.properties.hbase.client.operation.timeout=8s",
    "--set=sinks.kudu.writer.operationTimeout=8s",
];
const BEYOND_TIMEOUTS: Duration = Duration::from_secs(9);
/// The next start would hide a sink that has given up, and one that starts over would hide what it has lost.
const NEVER_LOGGED: [&str; 4] = ["the other sinks and tables go on", "starts again", "internal error", "panicked"];

/// A job with its source and its load.
pub(super) trait Scenario: Sized {
    const FAULTS: Weights;

    fn job(&self) -> &Job;

    /// Waits for the load of that much time.
    fn pass(&self, time: Duration);

    /// Waits until every sink has a change that is made now. Without a new one, sinks that are level would not show
    /// that this process has started, or has recovered.
    fn catch_up(&self, running: &mut Running);

    /// Does a fault that depends on the kind of source.
    fn inflict(victim: &mut Victim<'_, Self>, fault: Fault);
}

pub(super) struct Victim<'a, S> {
    stage: &'a Stage,
    pub(super) scenario: &'a S,
    pub(super) running: Running,
    pub(super) random: Rng,
}

pub(super) fn start(job: &Job) -> Running {
    let run = job.command("run", &TIMEOUTS);
    let mut bash = Command::new("bash");
    bash.args(["-c", WRAPPER, "bash"]).arg(run.get_program()).args(run.get_args()).current_dir(job.path(""));
    run.get_envs().for_each(|(name, _)| _ = bash.env_remove(name));
    Running::spawn(&mut bash)
}

impl<'a, S: Scenario> Victim<'a, S> {
    pub(super) fn start(stage: &'a Stage, scenario: &'a S, random: Rng) -> Self {
        let mut victim = Self { stage, scenario, running: start(scenario.job()), random };
        victim.catch_up();
        victim
    }

    pub(super) fn suffer(&mut self, fault: Fault) {
        // Half of the kills and drops come on top of the fault before.
        if !matches!(fault, Fault::Kill | Fault::DropConnections(_)) || self.random.bool() {
            self.catch_up();
        }
        self.pass_a_moment();
        let Stage { hbase, kudu, .. } = self.stage;
        match fault {
            Fault::Kill => self.kill_and(|_| {}),
            Fault::Freeze => self.freeze(Duration::from_millis(100)),
            Fault::LongFreeze => self.freeze(BEYOND_TIMEOUTS),
            Fault::DropConnections(server) => {
                let during = if self.random.bool() { Direction::Request } else { Direction::Reply };
                self.stage.proxy(server).drop_connections(during);
            }
            Fault::KillServer(Server::HBase) => {
                hbase.kill(REGION_SERVER);
                hbase.start(REGION_SERVER);
            }
            Fault::KillServer(Server::Kudu) => {
                kudu.kill(TABLET_SERVER);
                kudu.start_killed();
            }
            Fault::FullDisk => self.fill_the_disk(),
            _ => S::inflict(self, fault),
        }
        // The job must get over these by itself, without the help of the next kill.
        if matches!(
            fault,
            Fault::KillServer(_) | Fault::RestartSource | Fault::EndReplication | Fault::FullDisk | Fault::LongFreeze
        ) {
            self.catch_up();
        }
    }

    /// The load must have ended.
    pub(super) fn finish(mut self) {
        self.catch_up();
        self.assert_well();
        self.running.stop(Signal::TERM).assert_success();
    }

    pub(super) fn catch_up(&mut self) {
        self.scenario.catch_up(&mut self.running);
    }

    /// Up to about two commits.
    pub(super) fn pass_a_moment(&mut self) {
        self.scenario.pass(Duration::from_millis(self.random.u64(..300)));
    }

    fn assert_well(&mut self) {
        let is_running = self.running.is_running();
        let log = self.running.stderr();
        assert!(is_running && !NEVER_LOGGED.iter().any(|text| log.contains(text)), "the job has failed:\n{log}");
    }

    pub(super) fn end(&mut self, signal: Signal) {
        self.running.signal(signal);
        wait::until("the job to end", || !self.running.is_running());
    }

    pub(super) fn kill_and(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        self.assert_well();
        self.end(Signal::KILL);
        meanwhile(self);
        self.running = start(self.scenario.job());
    }

    fn freeze(&mut self, time: Duration) {
        self.running.signal(Signal::STOP);
        self.scenario.pass(time);
        self.scenario.job().run_once().assert_error(&[&format!("is in use by process {} ", self.running.id())]);
        self.running.signal(Signal::CONT);
    }

    /// The room is less than a Hudi commit needs, and may cut a checkpoint short or let it pass.
    fn fill_the_disk(&mut self) {
        let pid = Pid::from_raw(self.running.id() as i32);
        let usual = getrlimit(Resource::Fsize);
        let logged = self.running.stderr().len();
        prlimit(pid, Resource::Fsize, Rlimit { current: Some(self.random.u64(..2500)), ..usual }).unwrap();
        self.running.wait_for("a write to fail", |running| running.stderr()[logged..].contains("File too large"));
        self.pass_a_moment();
        prlimit(pid, Resource::Fsize, usual).unwrap();
    }
}
