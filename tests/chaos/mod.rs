//! The real binary, from Kafka or a database into Hudi, HBase and Kudu at once, while things go wrong.

mod fan_out;
mod faults;
mod from_database;
mod from_kafka;
mod independence;
mod load;
mod model;
mod stage;
mod victim;
mod workers;

use std::{collections::BTreeMap, env, path::PathBuf, time::Instant};

use fastrand::Rng;

use self::{
    fan_out::{FanOut, Places, Sink},
    faults::Weights,
    from_kafka::FromKafka,
    stage::Stage,
    victim::{Scenario, Victim},
};
use crate::support::{job::ANABRANCH, kafka::PrivateBroker, process::Signal};

/// `cargo xtask chaos` sets these.
fn setting(name: &str) -> Option<u64> {
    env::var(format!("ANABRANCH_CHAOS_{name}")).ok().map(|text| text.parse().unwrap())
}

/// The binary that `cargo xtask chaos` has built, or else the one under test.
fn binary() -> PathBuf {
    env::var_os("ANABRANCH_CHAOS_BINARY").map_or(ANABRANCH.into(), PathBuf::from)
}

fn seed() -> u64 {
    setting("SEED").unwrap_or(1)
}

fn fault_count(weights: Weights) -> usize {
    setting("FAULTS").map_or(weights.len(), |count| count as usize)
}

/// Deals the faults and inflicts them, while the load goes on. Prints how many there were of each kind.
fn inflict_faults<S: Scenario>(victim: &mut Victim<'_, S>) {
    let began = Instant::now();
    let has_time = || setting("MINUTES").is_none_or(|minutes| began.elapsed().as_secs() < 60 * minutes);
    let count = fault_count(S::FAULTS);
    let faults = faults::deal(S::FAULTS, count, &mut victim.random);
    let mut suffered = BTreeMap::<_, usize>::new();
    for (number, fault) in (1..).zip(faults).take_while(|_| has_time()) {
        eprintln!("{:6.1} s: fault {number} of {count}, {fault:?}", began.elapsed().as_secs_f64());
        victim.suffer(fault);
        *suffered.entry(fault).or_default() += 1;
    }
    println!("Seed {}: {} faults in {} s.", seed(), suffered.values().sum::<usize>(), began.elapsed().as_secs());
    suffered.iter().for_each(|(fault, times)| println!("{times:6} {fault:?}"));
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Spark"]
fn through_every_kind_of_fault_every_sink_ends_equal_to_the_model() {
    let (stage, broker) = Stage::start(PrivateBroker::behind);
    let fan_out = FanOut::new(stage.places(&broker), 500_000 + 1000 * fault_count(faults::OF_KAFKA), seed());
    let scenario = FromKafka { broker: &broker, fan_out: &fan_out };
    fan_out.load.send(100);
    let mut victim = Victim::start(&stage, &scenario, Rng::with_seed(seed()));
    fan_out.load.change_keys();
    fan_out.load.during(|| inflict_faults(&mut victim));
    victim.finish();

    let (events, once, crossing) = {
        let model = fan_out.load.model();
        (model.end().iter().sum::<u64>(), model.keys_written_once() as u64, model.keys_that_cross())
    };
    println!("{events} events, of which {once} are their key's only one.");
    println!("{crossing} keys have changes in several partitions.");
    let verdicts = Sink::ALL.map(|sink| (sink, fan_out.judge(sink)));
    for (sink, verdict) in &verdicts {
        match verdict {
            Ok(rows) => println!("{sink:?} has exactly the model's {rows} rows."),
            Err(wrong) => println!("{sink:?} has {wrong}"),
        }
    }
    assert!(verdicts.iter().all(|(_, verdict)| verdict.is_ok()), "a sink differs from the model");
    assert!(once > events / 3, "later changes could hide most losses");
    assert!(crossing > 0, "no key has crossed partitions");
}

/// `seek` does on purpose what a faulty writer would: it stores a position whose data the sink does not have.
#[test]
#[ignore = "needs Kafka, HBase, Kudu and Spark"]
fn the_chaos_checks_catch_a_position_that_moves_before_its_data() {
    let fan_out = FanOut::new(Places::on_shared_servers(), 10_000, 1);
    let replicate = |events| {
        fan_out.load.send(events);
        let mut running = fan_out.job.spawn(&[]);
        fan_out.catch_up(&mut running, &Sink::ALL);
        running.stop(Signal::TERM).assert_success();
    };
    let audits = || [fan_out.audit_hudi(), fan_out.audit(Sink::HBase), fan_out.audit(Sink::Kudu)];
    replicate(300);
    assert_eq!(audits(), [Ok(()), Ok(()), Ok(())]);

    fan_out.load.send(5);
    for sink in Sink::ALL {
        fan_out.job.run("seek", &["--sink", sink.name(), "--to=latest"]).assert_success();
    }
    replicate(1000);
    let verdicts = Sink::ALL.map(|sink| fan_out.judge(sink).map(drop));
    for verdict in audits().into_iter().chain(verdicts) {
        assert!(verdict.as_ref().is_err_and(|wrong| wrong.contains("missing: ")), "{verdict:?}");
    }
}
