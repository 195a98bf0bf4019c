//! Spark's four kinds of query and hudi-rs, on tables of every kind, before and after the table services.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    BY_DAY, EAGER_SERVICES,
    operations::table_with_changed_duplicates,
    ordering::{table_rewritten_under_a_plan, table_with_late_changes, table_with_late_changes_under_a_plan},
    row,
    waiting_logs::table_with_archived_logs,
};
use crate::streams::composite_keys::table_with_odd_names_and_keys;
use crate::support::{
    hudi_rs,
    lake::Lake,
    rows::{assert_same, delete, upsert},
    spark::{self, Hudi, Step},
};

const QUERY_TYPE: &str = "hoodie.datasource.query.type";

/// A read, and the rows that it must give.
struct Check {
    name: String,
    step: Step,
    rows: Vec<Value>,
    needs_hudi_1: bool,
}

/// A table, and the model's rows after each of its commits.
struct History {
    lake: Lake,
    commits: Vec<(String, Vec<Value>)>,
}

/// Commit `n` gives the rows that it writes the value `n`.
fn history(table: &str, sink: &str, commits: i64, settings: &[&str]) -> History {
    let lake = Lake::from_files("debezium-json", table, sink);
    let mut random = fastrand::Rng::with_seed(11);
    let mut model = BTreeMap::new();
    let mut history = Vec::new();
    for number in 1..=commits {
        let changes = (0..12).map(|_| {
            let id = random.i64(0..30);
            let mut row = row(id, ["a", "b c"][random.usize(0..2)], number);
            row["kind"] = format!("k{}", id % 2).into();
            if number > 1 && random.u8(0..4) == 0 {
                model.remove(&id);
                return delete(json!({"id": id, "kind": row["kind"]}));
            }
            model.insert(id, row.clone());
            upsert(row)
        });
        lake.add(&changes.collect::<Vec<_>>());
        lake.run_with(settings).assert_success();
        let own_action = if sink.contains("COPY_ON_WRITE") { ".commit" } else { ".deltacommit" };
        history.push((lake.instants(own_action).pop().unwrap(), model.values().cloned().collect()));
    }
    History { lake, commits: history }
}

impl History {
    fn rows(&self) -> &[Value] {
        &self.commits[self.commits.len() - 1].1
    }

    /// `base_files_at` is the commit whose rows the base files hold.
    fn checks(&self, name: &str, base_files_at: Option<usize>) -> Vec<Check> {
        let read = || Step::read(self.lake.table());
        let earlier = self.commits.len() - 3;
        let needs_hudi_1 = self.lake.table().join(".hoodie/timeline").exists();
        let (time, rows_then) = &self.commits[earlier];
        // From version 8 on, an incremental query counts by completion, and includes its start.
        let since =
            if needs_hudi_1 { &self.commits[earlier + 1].0 } else { &format!("{}", time.parse::<u64>().unwrap() + 1) };
        let changed =
            self.rows().iter().filter(|row| row["value"].as_u64().unwrap() > earlier as u64 + 1).cloned().collect();
        let incremental =
            read().option(QUERY_TYPE, "incremental").option("hoodie.datasource.read.begin.instanttime", since);
        let reads = [
            Some(("snapshot", read(), self.rows().to_vec())),
            Some(("time travel", read().option("as.of.instant", time), rows_then.clone())),
            Some(("incremental", incremental, changed)),
            base_files_at.map(|at| {
                ("read-optimized", read().option(QUERY_TYPE, "read_optimized"), self.commits[at - 1].1.clone())
            }),
        ];
        reads
            .into_iter()
            .flatten()
            .map(|(kind, step, rows)| Check { name: format!("{kind} of {name}"), step, rows, needs_hudi_1 })
            .collect()
    }
}

fn all_types() -> (Lake, Vec<Value>) {
    let columns = "columns: {tiny: tinyint, real: float, wide: 'decimal(38,10)', small: 'decimal(4,1)', date: date, \
                   at: timestamp_ltz(3), bytes: bytes, list: 'array<row<n decimal(9,2), tags array<string>>>', \
                   map: 'map<string,array<bigint>>', point: 'row<x double, inner row<at timestamp_ltz(6)>>'}";
    let full = |id: i64| {
        json!({
            "id": id, "tiny": -128, "real": 1.5, "wide": "-9999999999999999999999999999.9999999999", "small": "-0.1",
            "date": "9999-12-31", "at": "1969-12-31T23:59:59.999000Z", "bytes": "AP8=",
            "list": [{"n": "1.50", "tags": ["a", null]}, null, {"n": null, "tags": []}], "map": {"k": [1, null], "l": null},
            "point": {"x": 0.25, "inner": {"at": "2026-01-02T03:04:05.123456Z"}},
        })
    };
    let empty = |id: i64| {
        Value::Object(
            full(id)
                .as_object()
                .unwrap()
                .keys()
                .map(|name| (name.clone(), json!(null)))
                .chain([("id".into(), id.into())])
                .collect(),
        )
    };
    let lake = Lake::from_files(
        "json",
        columns,
        "hoodie.datasource.write.operation: upsert, hoodie.bucket.index.num.buckets: 1",
    );
    // The first commit makes a base file, and the second a log.
    lake.load(&[full(1), empty(2), full(3)]);
    lake.load(&[empty(3), full(4)]);
    (lake, vec![full(1), empty(2), empty(3), full(4)])
}

/// Rows that one commit writes and deletes, in new file groups and in old ones. The partition `c` never has another.
fn short_lived_rows(sink: &str) -> (Lake, Vec<Value>) {
    let lake = Lake::from_files("debezium-json", "", &format!("{BY_DAY}, {sink}"));
    let gone = |id: i64| delete(json!({"id": id}));
    lake.load(&[upsert(row(1, "a", 1)), upsert(row(2, "a", 1)), upsert(row(3, "a", 1)), gone(3)]);
    lake.load(&[upsert(row(2, "a", 2)), gone(2), upsert(row(4, "c", 2)), gone(4)]);
    (lake, vec![row(1, "a", 1)])
}

#[test]
#[ignore = "needs Spark"]
fn every_reader_gives_the_models_rows() {
    let serviced = format!("{BY_DAY}, {EAGER_SERVICES}, compaction.mode: synchronous");
    let levels = "hoodie.datasource.write.partitionpath.field: 'kind,day', hoodie.datasource.write.hive_style_partitioning: true";
    let histories = [
        ("logs", history("", "compaction.delta_commits: 0, hoodie.bucket.index.num.buckets: 2", 4, &[]), Some(1)),
        ("a serviced table", history("", &serviced, 14, &[]), Some(12)),
        ("version 9", history("", &serviced, 14, &["hoodie.write.table.version=9"]), Some(12)),
        ("version 8", history("", &serviced, 8, &["hoodie.write.table.version=8"]), Some(6)),
        (
            "copy-on-write",
            history("key: [id, kind]", &format!("table.type: COPY_ON_WRITE, {levels}, {EAGER_SERVICES}"), 9, &[]),
            Some(9),
        ),
        ("a look-up index", history("", &format!("{serviced}, index.type: SIMPLE"), 8, &[]), None),
        ("a pending plan in version 9", history("", levels, 7, &["hoodie.write.table.version=9"]), None),
        ("a pending plan", history("", levels, 8, &[]), None),
    ];
    for (name, history, _) in &histories[1..3] {
        assert!(
            !history.lake.instants(".clean").is_empty() && history.lake.instants(".deltacommit").len() < 7,
            "{name}"
        );
    }
    let overwritten = Lake::from_files("json", "", BY_DAY);
    overwritten.load(&[row(1, "a", 0), row(2, "b", 0)]);
    overwritten.write("t/1.jsonl", row(3, "a", 1).to_string());
    overwritten.run_with(&["write-mode=INSERT_OVERWRITE"]).assert_success();
    let others = [
        ("all types", all_types()),
        ("late changes", table_with_late_changes("")),
        ("late changes in version 9", table_with_late_changes("hoodie.write.table.version: 9")),
        ("short-lived rows", short_lived_rows("")),
        ("short-lived rows in version 9", short_lived_rows("hoodie.write.table.version: 9")),
        ("short-lived rows under copy-on-write", short_lived_rows("table.type: COPY_ON_WRITE")),
        ("a rewrite under a plan", table_rewritten_under_a_plan()),
        ("late changes under a plan", table_with_late_changes_under_a_plan()),
        ("archived logs", table_with_archived_logs("")),
        ("archived logs in version 9", table_with_archived_logs("hoodie.write.table.version: 9")),
        ("changed duplicates", table_with_changed_duplicates()),
        ("odd names and keys", table_with_odd_names_and_keys()),
        ("an overwrite", (overwritten, vec![row(2, "b", 0), row(3, "a", 1)])),
    ];

    let snapshots = others.iter().map(|(name, (lake, rows))| (*name, lake, &rows[..]));
    let snapshots: Vec<_> =
        snapshots.chain(histories.iter().map(|(name, history, _)| (*name, &history.lake, history.rows()))).collect();
    for (name, lake, rows) in &snapshots[1..] {
        assert_same(lake.rows(), rows, &format!("read of {name}"));
    }
    let tables: Vec<_> = snapshots.iter().map(|(_, lake, _)| lake.table()).collect();
    for ((name, _, rows), found) in snapshots.iter().zip(hudi_rs::read(&tables)) {
        assert_same(
            found.unwrap_or_else(|error| panic!("hudi-rs, {name}: {error}")),
            rows,
            &format!("hudi-rs on {name}"),
        );
    }
    for hudi in Hudi::ALL {
        let mut checks: Vec<_> =
            histories.iter().flat_map(|(name, history, base)| history.checks(name, *base)).collect();
        checks.extend(others.iter().map(|(name, (lake, rows))| Check {
            name: (*name).into(),
            step: Step::read(lake.table()),
            rows: rows.clone(),
            needs_hudi_1: name.contains("version 9"),
        }));
        checks.retain(|check| hudi == Hudi::V1_2 || !check.needs_hudi_1);
        let results = spark::run(hudi, &checks.iter().map(|check| check.step.clone()).collect::<Vec<_>>());
        let wrong = checks.iter().zip(results).filter_map(|(check, found)| {
            match found.map(|t| crate::support::rows::sorted(t.rows)) {
                Ok(rows) if rows == check.rows => None,
                Ok(rows) => Some(format!("{}: {}\n  instead of {}", check.name, json!(rows), json!(check.rows))),
                Err(error) => Some(format!("{}: {error}", check.name)),
            }
        });
        let wrong: Vec<_> = wrong.collect();
        assert!(wrong.is_empty(), "Hudi {}:\n{}", hudi.version(), wrong.join("\n"));
    }
}
