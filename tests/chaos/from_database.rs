//! The chaos runs from PostgreSQL and MySQL. Only `cargo xtask chaos` runs them.

use std::time::Duration;

use fastrand::Rng;

use super::{
    faults::{self, Fault, Weights},
    stage::{Server, Stage},
    victim::{Scenario, Victim},
};
use crate::{
    conformance::all_sinks_on,
    databases::{Bank, Load, Mirror},
    support::{job::Job, mysql::MySql, postgres::Postgres, process::Running},
};

struct FromDatabase<'a, B> {
    mirror: Mirror<'a, B>,
    load: Load<'a, B>,
}

impl<B: Bank> Scenario for FromDatabase<'_, B> {
    const FAULTS: Weights = faults::OF_DATABASE;

    fn job(&self) -> &Job {
        &self.mirror
    }

    fn pass(&self, time: Duration) {
        self.load.pass(time);
    }

    fn catch_up(&self, running: &mut Running) {
        self.mirror.catch_up(running);
    }

    fn inflict(victim: &mut Victim<'_, Self>, fault: Fault) {
        let Self { mirror, load } = victim.scenario;
        match fault {
            Fault::KillServer(Server::Source) => load.through_outage(B::crash_and_start),
            Fault::RestartSource => load.through_outage(B::stop_and_start),
            Fault::EndReplication => mirror.bank.end_replication(),
            Fault::ReplaceColumn => {
                let (accounts, default) = (Mirror::<B>::ACCOUNTS, victim.random.u16(..));
                mirror.bank.run_sql(&format!("ALTER TABLE {accounts} DROP tier, ADD tier int DEFAULT {default}"));
            }
            _ => panic!("{fault:?} is no fault of a database"),
        }
    }
}

/// A replaced column makes the job read all accounts again, which would hide an earlier loss there. It hides none in
/// the other tables.
fn every_sink_ends_equal_to<B: Bank>() {
    let (stage, bank) = Stage::start(|proxy| {
        let bank = B::start();
        proxy.forward_to(&format!("127.0.0.1:{}", bank.port()));
        bank
    });
    bank.create_tables();
    bank.run_sql(&format!("ALTER TABLE {} ADD tier int", Mirror::<B>::ACCOUNTS));
    let port = stage.proxy(Server::Source).address().port();
    let mut mirror = Mirror::new(&bank, port, all_sinks_on(&stage.hbase, &stage.kudu));
    mirror.replica.set_program(super::binary());
    let scenario = FromDatabase { mirror, load: Load::new(&bank, super::seed()) };

    let mut victim = Victim::start(&stage, &scenario, Rng::with_seed(super::seed()));
    scenario.load.during(|| super::inflict_faults(&mut victim));
    victim.finish();
    // Only the accounts are known to have caught up.
    scenario.mirror.run_once().assert_success();
    println!("Every sink has exactly the database's {} rows.", scenario.mirror.assert_equal());
}

#[test]
#[ignore = "needs PostgreSQL, HBase, Kudu and Python"]
fn through_every_kind_of_fault_every_sink_ends_equal_to_postgres() {
    every_sink_ends_equal_to::<Postgres>();
}

#[test]
#[ignore = "needs MySQL, HBase, Kudu and Python"]
fn through_every_kind_of_fault_every_sink_ends_equal_to_mysql() {
    every_sink_ends_equal_to::<MySql>();
}
