//! The chaos run from a topic, and the faults that only it has.

use std::{fs, mem, time::Duration};

use super::{
    fan_out::{FanOut, Sink},
    faults::{self, Fault, Weights},
    stage::Server,
    victim::{self, Scenario, Victim},
};
use crate::support::{
    job::Job,
    kafka::PrivateBroker,
    process::{Running, Signal},
};

/// What `docs/operations/operating.md` asks for before a start from an older checkpoint of an HBase sink.
const RESTORE_DELAY: Duration = Duration::from_secs(6);

pub(super) struct FromKafka<'a> {
    pub(super) broker: &'a PrivateBroker,
    pub(super) fan_out: &'a FanOut,
}

impl Scenario for FromKafka<'_> {
    const FAULTS: Weights = faults::OF_KAFKA;

    fn job(&self) -> &Job {
        &self.fan_out.job
    }

    fn pass(&self, time: Duration) {
        self.fan_out.load.pass(time);
    }

    fn catch_up(&self, running: &mut Running) {
        self.fan_out.load.send(1);
        self.fan_out.catch_up(running, &Sink::ALL);
    }

    fn inflict(victim: &mut Victim<'_, Self>, fault: Fault) {
        let fan_out = victim.scenario.fan_out;
        match fault {
            Fault::KillAndRead => {
                victim.kill_and(|_| fan_out.audit_hudi().unwrap_or_else(|wrong| panic!("Hudi has {wrong}")));
            }
            Fault::KillServer(Server::Source) => victim.scenario.restart_broker(PrivateBroker::kill),
            Fault::RestartSource => victim.scenario.restart_broker(PrivateBroker::stop),
            Fault::AddPartition => {
                let add = || fan_out.load.add_partition(&fan_out.places.topic);
                if victim.random.bool() { add() } else { victim.kill_and(|_| add()) }
            }
            Fault::DamageAndRestore(sink) => victim.damage_checkpoint(sink, true),
            Fault::DamageAndDelete(sink) => victim.damage_checkpoint(sink, false),
            _ => panic!("{fault:?} is no fault of Kafka"),
        }
    }
}

impl FromKafka<'_> {
    fn restart_broker(&self, end: fn(&PrivateBroker)) {
        self.fan_out.load.pause_for(&self.fan_out.places.topic, || {
            end(self.broker);
            self.broker.start_again();
        });
    }
}

impl Victim<'_, FromKafka<'_>> {
    fn damage_checkpoint(&mut self, sink: Sink, restores: bool) {
        if !restores && sink != Sink::Hudi {
            // The sink is about to get every change again, which would hide an earlier loss.
            self.scenario.fan_out.audit(sink).unwrap_or_else(|wrong| panic!("{sink:?} has {wrong}"));
        }
        // A writer that follows a crash has the most to remember in its checkpoint.
        self.kill_and(|_| {});
        self.catch_up();
        let file = self.scenario.fan_out.checkpoint(sink);
        let copy = fs::read(&file).unwrap();
        self.pass_a_moment();
        self.kill_and(|victim| fs::write(&file, victim.damaged(fs::read_to_string(&file).unwrap())).unwrap());

        let name = file.strip_prefix(self.scenario.fan_out.job.path("")).unwrap().display();
        self.running.wait_for_log(&format!("{name} is damaged"));
        let others: Vec<_> = Sink::ALL.into_iter().filter(|&other| other != sink).collect();
        self.scenario.fan_out.catch_up(&mut self.running, &others);
        self.end(Signal::TERM);
        if restores && sink == Sink::HBase {
            self.scenario.fan_out.load.pass(RESTORE_DELAY);
        }
        if restores { fs::write(&file, copy) } else { fs::remove_file(&file) }.unwrap();
        mem::replace(&mut self.running, victim::start(self.scenario.job())).wait().assert_code(1);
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
