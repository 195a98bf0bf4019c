//! Random changes in several partitions through a filter, while the job is killed again and again.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{LEFT_OUT, edit_config, event, long};
use crate::{
    conformance::{Replica, all_sinks},
    support::{
        json_lines,
        kafka::{Message, Topic},
        process::Signal,
    },
};

const KILLS: usize = 4;
const STEPS_PER_KILL: usize = 400;
const KEYS: i64 = 60;

/// A source table, and what a sink with the filter `is_shown` should have been told.
#[derive(Default)]
struct Model {
    rows: BTreeMap<i64, Value>,
    /// For each key, its changes within the filter: the operation, and the row unless that is a delete.
    changes: BTreeMap<i64, Vec<(&'static str, Value)>>,
    steps: i64,
}

impl Model {
    fn step(&mut self, random: &mut fastrand::Rng) -> Vec<Message> {
        self.steps += 1;
        let id = random.i64(0..KEYS);
        let key = json!({"id": id}).to_string();
        let before = self.rows.remove(&id);
        let was_shown = before.as_ref().is_some_and(|row| row["is_shown"] == true);
        let changes = self.changes.entry(id).or_default();
        if before.is_some() && random.u32(..6) == 0 {
            changes.extend(was_shown.then_some(("delete", Value::Null)));
            return vec![Message::new(&*key, event("d", 0, json!({"id": id})).to_string()), Message::tombstone(key)];
        }
        let kept = before.as_ref().filter(|_| random.u32(..3) > 0).map(|row| row["body"].clone());
        let body = kept.clone().unwrap_or_else(|| long(&self.steps.to_string()).into());
        let row = json!({"id": id, "n": self.steps, "is_shown": random.bool(), "body": body});
        let mut sent = row.clone();
        sent["body"] = if kept.is_some() { LEFT_OUT.into() } else { body };
        match (was_shown, row["is_shown"] == true) {
            (true, true) => changes.push(("update", row.clone())),
            (false, true) => changes.push(("insert", row.clone())),
            (true, false) => changes.push(("delete", Value::Null)),
            (false, false) => {}
        }
        self.rows.insert(id, row);
        vec![Message::new(key, event(if before.is_some() { "u" } else { "c" }, 0, sent).to_string())]
    }

    /// The last row within the filter of each key that has had one, and whether it is still there.
    fn last_rows(&self) -> impl Iterator<Item = (Value, bool)> {
        self.changes.values().filter_map(|changes| {
            let (_, row) = changes.iter().rfind(|(op, _)| *op != "delete")?;
            Some((row.clone(), changes.last()?.0 != "delete"))
        })
    }
}

/// Runs the job through the kills. `after_kill` sees it while it is down.
fn run_with_kills(write_as: &str, mut after_kill: impl FnMut(&Replica)) -> (Replica, Model, Topic) {
    let topic = Topic::create("t", 3);
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id], filter: is_shown");
    // HBase and Kudu then show many rows that no commit covers.
    edit_config(&replica, "commit-interval: 100ms", &format!("write-as: {write_as}, commit-interval: 1500ms"));
    let mut random = fastrand::Rng::with_seed(20);
    let mut model = Model::default();
    let producer = topic.producer();
    for kill in 0..KILLS {
        let mut job = replica.spawn(&[]);
        let newest = |sink| {
            let rows = json_lines(&replica.run("read", &["--sink", sink]).stdout);
            rows.iter().filter_map(|row| row["n"].as_i64()).max()
        };
        let begun = Some(model.steps);
        let mut left = STEPS_PER_KILL;
        // Changes keep coming until the first of them show. The kill finds Hudi committed in turn, and not.
        job.wait_until("new rows", || {
            let steps = left.min(STEPS_PER_KILL / 8);
            left -= steps;
            producer.send((0..steps).flat_map(|_| model.step(&mut random)).collect::<Vec<_>>());
            newest("hbase") > begun && newest("kudu") > begun && (kill % 2 == 0 || newest("hudi") > begun)
        });
        job.stop(Signal::KILL);
        after_kill(&replica);
        producer.send((0..left).flat_map(|_| model.step(&mut random)).collect::<Vec<_>>());
    }
    replica.run_once().assert_success();
    (replica, model, topic)
}

const COLUMNS: [(&str, &str); 5] =
    [("id", "bigint"), ("n", "bigint"), ("is_shown", "boolean"), ("body", "string"), ("_deleted", "boolean")];

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_filtered_mirror_survives_kills() {
    let (replica, model, _topic) = run_with_kills("mirror", |_| {});
    let expected = Vec::from_iter(model.last_rows().filter(|(_, is_live)| *is_live).map(|(row, _)| row));
    replica.assert_rows("t", &COLUMNS[..4], &expected);
    let report = replica.run("verify", &[]).assert_success().stdout;
    assert_eq!(report.matches(&format!("{} rows equal\n", expected.len())).count(), 3, "{report}");
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn soft_deletes_survive_kills() {
    let (replica, model, _topic) = run_with_kills("soft-delete", |_| {});
    let marked = |(mut row, is_live): (Value, bool)| {
        row["_deleted"] = (!is_live).into();
        row
    };
    replica.assert_columns("t", &COLUMNS, &Vec::from_iter(model.last_rows().map(marked)));
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_changelog_survives_kills_and_no_row_that_was_seen_changes() {
    let mut seen = Vec::new();
    let (replica, model, _topic) = run_with_kills("changelog", |replica| {
        for sink in ["hbase", "kudu"] {
            seen.extend(replica.read(sink, "t").into_iter().map(|row| (sink, row)));
        }
    });
    let columns = [&[("_sequence", "bigint"), ("_op", "string")], &COLUMNS[..4]].concat();
    for sink in replica.sinks() {
        let mut rows = replica.columns_in(sink, "t", &columns);
        rows.sort_by_key(|row| row["_sequence"].as_i64());
        let mut by_key = BTreeMap::<i64, Vec<_>>::new();
        for (number, row) in (1..).zip(&rows) {
            assert_eq!(row["_sequence"], number, "{sink}");
            let op = row["_op"].as_str().unwrap();
            let values = json!({"id": row["id"], "n": row["n"], "is_shown": row["is_shown"], "body": row["body"]});
            by_key
                .entry(row["id"].as_i64().unwrap())
                .or_default()
                .push((op, if op == "delete" { Value::Null } else { values }));
        }
        for (id, changes) in &model.changes {
            assert!(by_key.remove(id).unwrap_or_default() == *changes, "the changes of {id} in {sink}");
        }
        for (_, early) in seen.iter().filter(|(other, _)| *other == sink) {
            let now = &rows[early["_sequence"].as_u64().unwrap() as usize - 1];
            assert_eq!([&now["id"], &now["n"], &now["_op"]], [&early["id"], &early["n"], &early["_op"]], "{sink}");
        }
    }
}
