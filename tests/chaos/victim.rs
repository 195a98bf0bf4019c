//! The running job, what each fault does to it, and how it must react.

use std::{fs, mem, process::Command, time::Duration};

use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::{
    fan_out::{FanOut, Sink},
    faults::Fault,
    stage::{REGION_SERVER, Server, Stage, TABLET_SERVER},
};
use crate::support::{
    kafka::PrivateBroker,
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
/// What `docs/operations/operating.md` asks for before a start from an older checkpoint of an HBase sink.
const RESTORE_DELAY: Duration = Duration::from_secs(6);
/// The next start would hide a sink that has given up, and one that starts over would hide what it has lost.
const NEVER_LOGGED: [&str; 4] = ["the other sinks and tables go on", "starts again", "internal error", "panicked"];

pub(super) struct Victim<'a> {
    stage: &'a Stage,
    fan_out: &'a FanOut,
    running: Running,
    random: Rng,
}

fn start(fan_out: &FanOut) -> Running {
    let job = fan_out.job.command("run", &TIMEOUTS);
    let mut bash = Command::new("bash");
    bash.args(["-c", WRAPPER, "bash"]).arg(job.get_program()).args(job.get_args()).current_dir(fan_out.job.path(""));
    job.get_envs().for_each(|(name, _)| _ = bash.env_remove(name));
    Running::spawn(&mut bash)
}

impl<'a> Victim<'a> {
    pub(super) fn start(stage: &'a Stage, fan_out: &'a FanOut, random: Rng) -> Self {
        let mut victim = Self { stage, fan_out, running: start(fan_out), random };
        fan_out.load.send(100);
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
            Fault::KillAndRead => {
                self.kill_and(|victim| victim.fan_out.audit_hudi().unwrap_or_else(|wrong| panic!("Hudi has {wrong}")));
            }
            Fault::Freeze => self.freeze(Duration::from_millis(100)),
            Fault::LongFreeze => self.freeze(BEYOND_TIMEOUTS),
            Fault::DropConnections(server) => {
                let during = if self.random.bool() { Direction::Request } else { Direction::Reply };
                self.stage.proxy(server).drop_connections(during);
            }
            Fault::KillServer(Server::Kafka) => self.restart_broker(PrivateBroker::kill),
            Fault::KillServer(Server::HBase) => {
                hbase.kill(REGION_SERVER);
                hbase.start(REGION_SERVER);
            }
            Fault::KillServer(Server::Kudu) => {
                kudu.kill(TABLET_SERVER);
                kudu.start_killed();
            }
            Fault::RestartBroker => self.restart_broker(PrivateBroker::stop),
            Fault::FullDisk => self.fill_the_disk(),
            Fault::AddPartition => {
                let add = |victim: &mut Self| victim.fan_out.load.add_partition(&victim.fan_out.places.topic);
                if self.random.bool() { add(self) } else { self.kill_and(add) }
            }
            Fault::DamageAndRestore(sink) => self.damage_checkpoint(sink, true),
            Fault::DamageAndDelete(sink) => self.damage_checkpoint(sink, false),
        }
        // The job must get over these by itself, without the help of the next kill.
        if matches!(fault, Fault::KillServer(_) | Fault::RestartBroker | Fault::FullDisk | Fault::LongFreeze) {
            self.catch_up();
        }
    }

    /// The load must have ended.
    pub(super) fn finish(mut self) {
        self.catch_up();
        self.assert_well();
        self.running.stop(Signal::TERM).assert_success();
    }

    /// Without a new event, sinks that are level would not show that this process has started, or has recovered.
    fn catch_up(&mut self) {
        self.fan_out.load.send(1);
        self.fan_out.catch_up(&mut self.running, &Sink::ALL);
    }

    /// Up to about two commits.
    fn pass_a_moment(&mut self) {
        self.fan_out.load.pass(Duration::from_millis(self.random.u64(..300)));
    }

    fn assert_well(&mut self) {
        let is_running = self.running.is_running();
        let log = self.running.stderr();
        assert!(is_running && !NEVER_LOGGED.iter().any(|text| log.contains(text)), "the job has failed:\n{log}");
    }

    fn end(&mut self, signal: Signal) {
        self.running.signal(signal);
        wait::until("the job to end", || !self.running.is_running());
    }

    fn kill_and(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        self.assert_well();
        self.end(Signal::KILL);
        meanwhile(self);
        self.running = start(self.fan_out);
    }

    fn restart_broker(&self, end: fn(&PrivateBroker)) {
        self.fan_out.load.pause_for(&self.fan_out.places.topic, || {
            end(&self.stage.broker);
            self.stage.broker.start_again();
        });
    }

    fn freeze(&mut self, time: Duration) {
        self.running.signal(Signal::STOP);
        self.fan_out.load.pass(time);
        self.fan_out.job.run_once().assert_error(&[&format!("is in use by process {} ", self.running.id())]);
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

    fn damage_checkpoint(&mut self, sink: Sink, restores: bool) {
        if !restores && sink != Sink::Hudi {
            // The sink is about to get every change again, which would hide an earlier loss.
            self.fan_out.audit(sink).unwrap_or_else(|wrong| panic!("{sink:?} has {wrong}"));
        }
        // A writer that follows a crash has the most to remember in its checkpoint.
        self.kill_and(|_| {});
        self.catch_up();
        let file = self.fan_out.checkpoint(sink);
        let copy = fs::read(&file).unwrap();
        self.pass_a_moment();
        self.kill_and(|victim| fs::write(&file, victim.damaged(fs::read_to_string(&file).unwrap())).unwrap());

        let name = file.strip_prefix(self.fan_out.job.path("")).unwrap().display();
        self.running.wait_for_log(&format!("{name} is damaged"));
        let others: Vec<_> = Sink::ALL.into_iter().filter(|&other| other != sink).collect();
        self.fan_out.catch_up(&mut self.running, &others);
        self.end(Signal::TERM);
        if restores && sink == Sink::HBase {
            self.fan_out.load.pass(RESTORE_DELAY);
        }
        if restores { fs::write(&file, copy) } else { fs::remove_file(&file) }.unwrap();
        mem::replace(&mut self.running, start(self.fan_out)).wait().assert_code(1);
    }

    /// Cut short, or still well-formed and with a position that is further on.
    fn damaged(&mut self, mut text: String) -> String {
        if self.random.bool() {
            text.truncate(self.random.usize(..text.len()));
        } else {
            let offset = text.find("offset").unwrap();
            text.insert(offset + text[offset..].find(':').unwrap() + 1, '1');
        }
        text
    }
}
