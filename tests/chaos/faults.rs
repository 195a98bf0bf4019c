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
    RestartSource,
    FullDisk,
    /// The topic gains one, while the job runs or after a kill.
    AddPartition,
    /// Repaired with a copy that was taken just before.
    DamageAndRestore(Sink),
    /// Repaired by deleting it.
    DamageAndDelete(Sink),
    /// The database ends the connection on which its log is read.
    EndReplication,
    /// A column is dropped and added again with another default, which changes every row and logs none.
    ReplaceColumn,
}

/// Kinds of fault, each with its share in thousandths.
pub(super) type Weights = &'static [(Fault, u32)];

/// Those that take long are rare, and those that replay the whole topic come only once.
pub(super) const OF_KAFKA: Weights = &[
    (Fault::Kill, 411),
    (Fault::KillAndRead, 6),
    (Fault::Freeze, 120),
    (Fault::LongFreeze, 3),
    (Fault::DropConnections(Server::Source), 90),
    (Fault::DropConnections(Server::HBase), 100),
    (Fault::DropConnections(Server::Kudu), 100),
    (Fault::KillServer(Server::Source), 2),
    (Fault::KillServer(Server::HBase), 4),
    (Fault::KillServer(Server::Kudu), 10),
    (Fault::RestartSource, 2),
    (Fault::FullDisk, 100),
    (Fault::AddPartition, 10),
    (Fault::DamageAndRestore(Sink::HBase), 5),
    (Fault::DamageAndRestore(Sink::Kudu), 20),
    (Fault::DamageAndDelete(Sink::Hudi), 17),
    (Fault::DamageAndDelete(Sink::HBase), 0),
    (Fault::DamageAndDelete(Sink::Kudu), 0),
];

pub(super) const OF_DATABASE: Weights = &[
    (Fault::Kill, 380),
    (Fault::Freeze, 80),
    (Fault::LongFreeze, 3),
    (Fault::DropConnections(Server::Source), 120),
    (Fault::DropConnections(Server::HBase), 50),
    (Fault::DropConnections(Server::Kudu), 50),
    (Fault::KillServer(Server::Source), 50),
    (Fault::KillServer(Server::HBase), 4),
    (Fault::KillServer(Server::Kudu), 10),
    (Fault::RestartSource, 43),
    (Fault::FullDisk, 80),
    (Fault::EndReplication, 70),
    (Fault::ReplaceColumn, 60),
];

/// Each kind once, as far as `count` allows, and the rest by weight.
pub(super) fn deal(weights: Weights, count: usize, random: &mut Rng) -> Vec<Fault> {
    let urn: Vec<_> = weights.iter().flat_map(|&(fault, weight)| (0..weight).map(move |_| fault)).collect();
    let mut faults: Vec<_> = weights.iter().map(|&(fault, _)| fault).collect();
    faults.extend((weights.len()..count).map(|_| urn[random.usize(..urn.len())]));
    random.shuffle(&mut faults);
    faults.truncate(count);
    faults
}
