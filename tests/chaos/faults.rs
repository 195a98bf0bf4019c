//! The kinds of fault, and the order in which a seed deals them.

use fastrand::Rng;

use super::{fan_out::Sink, stage::Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    /// `kill -9` of the job, also while it starts or recovers.
    Kill,
    /// The same, after which Hudi must hold exactly what its position has passed.
    KillAndRead,
    /// SIGSTOP, a second process that must be refused, and SIGCONT.
    Freeze,
    /// The same, for longer than the job's timeouts.
    LongFreeze,
    DropConnections(Server),
    /// `kill -9`, and a new start.
    KillServer(Server),
    /// An orderly shutdown, and a new start.
    RestartBroker,
    FullDisk,
    /// The topic gains one, while the job runs or after a kill.
    AddPartition,
    /// Repaired with a copy that was taken just before.
    DamageAndRestore(Sink),
    /// Repaired by deleting it.
    DamageAndDelete(Sink),
}

/// In thousandths. Those that take long are rare, and those that replay the whole topic come only once.
const WEIGHTS: [(Fault, u32); 18] = [
    (Fault::Kill, 411),
    (Fault::KillAndRead, 6),
    (Fault::Freeze, 120),
    (Fault::LongFreeze, 3),
    (Fault::DropConnections(Server::Kafka), 90),
    (Fault::DropConnections(Server::HBase), 100),
    (Fault::DropConnections(Server::Kudu), 100),
    (Fault::KillServer(Server::Kafka), 2),
    (Fault::KillServer(Server::HBase), 4),
    (Fault::KillServer(Server::Kudu), 10),
    (Fault::RestartBroker, 2),
    (Fault::FullDisk, 100),
    (Fault::AddPartition, 10),
    (Fault::DamageAndRestore(Sink::HBase), 5),
    (Fault::DamageAndRestore(Sink::Kudu), 20),
    (Fault::DamageAndDelete(Sink::Hudi), 17),
    (Fault::DamageAndDelete(Sink::HBase), 0),
    (Fault::DamageAndDelete(Sink::Kudu), 0),
];

pub(super) const KINDS: usize = WEIGHTS.len();

/// Each kind once, as far as `count` allows, and the rest by weight.
pub(super) fn deal(count: usize, random: &mut Rng) -> Vec<Fault> {
    let urn: Vec<_> = WEIGHTS.iter().flat_map(|&(fault, weight)| (0..weight).map(move |_| fault)).collect();
    let mut faults = WEIGHTS.map(|(fault, _)| fault).to_vec();
    faults.extend((KINDS..count).map(|_| urn[random.usize(..urn.len())]));
    random.shuffle(&mut faults);
    faults.truncate(count);
    faults
}
