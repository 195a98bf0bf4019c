//! A Kudu source that feeds sinks of other systems.

use serde_json::json;

use super::mirror::{Mirror, assert_fails};
use crate::support::{hbase, hudi_rs, process::Signal, rows};

const LAKE: [&str; 3] = ["sinks.lake.type=hudi", "sinks.lake.path=./lake", "sinks.lake.commit-interval=50ms"];

#[test]
#[ignore = "needs Kudu and the Python environment"]
fn hudi_gets_the_values_that_a_change_of_definition_gives_old_rows() {
    let mirror = Mirror::of("id:int64:key a:string hash=2 range=0..10 range=10..20");
    let lake = || rows::sorted(hudi_rs::read(&[mirror.path("lake")]).remove(0).unwrap());
    let settings = [&LAKE[..], &["sinks.lake.table.type=COPY_ON_WRITE", "sinks.lake.on-drop=apply"]].concat();
    mirror.source.write(&["insert id=1..2 a=x", "insert id=11 a=y"]);
    mirror.sync(&settings);
    mirror.source.write(&["delete id=2"]);
    for change in ["rename_column a b", "add_column n INT32 --default_value=[7]", "drop_range_partition [10] [20]"] {
        mirror.source.alter(change);
    }
    mirror.sync(&settings);
    assert_eq!(lake(), [json!({"id": 1, "a": null, "b": "x", "n": 7})]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_kudu_table_is_filtered_and_masked_on_its_way_and_a_resync_applies_a_changed_filter() {
    let mirror = Mirror::of("id:int64:key a:string n:int32 hash=2");
    let shaped = ["tables.t.filter=n < 5", "tables.t.computed.a=UPPER(a)", "tables.t.computed.twice=2 * n"];
    mirror.source.write(&["insert id=1..2 a=x n=1", "insert id=3 a=y n=9"]);
    mirror.once(&shaped).assert_success();
    mirror.source.write(&["update id=1 n=7", "update id=3 n=2"]);
    mirror.once(&shaped).assert_success();
    let rows = |mirror: &Mirror| rows::sorted(mirror.read("copy", "t"));
    let row = |id, a, n: i32| json!({"id": id, "a": a, "n": n, "twice": 2 * n});
    assert_eq!(rows(&mirror), [row(2, "X", 1), row(3, "Y", 2)]);

    let sets = shaped.map(|setting| format!("--set={}", setting.replace("n < 5", "n > 1")));
    let run = |flags: &[&str]| mirror.run("run", &[&["--once", &sets[0], &sets[1], &sets[2]], flags].concat());
    run(&[]).assert_error(&["`filter` has changed", "--resync"]);
    run(&["--resync"]).assert_success();
    assert_eq!(rows(&mirror), [row(1, "X", 7), row(3, "Y", 2)]);
}

#[test]
#[ignore = "needs Kudu and HBase"]
fn hbase_gets_the_bytes_of_each_cell_and_follows_changes_of_rows_columns_and_ranges() {
    let mirror = Mirror::of("id:int32:key a:string n:int32 range=0..10 range=10..20");
    let cluster = hbase::Cluster::shared();
    let tables = hbase::Tables::on(&cluster);
    let table = tables.get("t");
    let transport = cluster.native();
    let sink = format!("type: hbase, {transport}, table-name: {}, family: d, create-table: true", table.name);
    mirror.write("hbase.yaml", format!("on-drop: apply\nsinks: {{serving: {{{sink}}}}}"));
    let run = |flags: &[&str]| mirror.run("run", &[&["hbase.yaml", "--once"], flags].concat()).assert_success();

    mirror.source.write(&["insert id=1 a=0xff n=-2", "insert id=2..3", "insert id=11 a=y n=1"]);
    run(&[]);
    let cells = ["00000001 d:a ff", "00000001 d:n fffffffe", "00000002 d:a 6e756c6c", "00000002 d:n "];
    assert_eq!(table.lines()[..4], cells);

    mirror.source.write(&["delete id=2", "update id=3 a=z"]);
    let changes = ["rename_column a b", "delete_column n", "add_column c INT8 --default_value=[7]"];
    changes.into_iter().chain(["drop_range_partition [10] [20]"]).for_each(|change| mirror.source.alter(change));
    run(&[]);
    // A row that loses its last column gets a cell without a name.
    let named_cells = || Vec::from_iter(table.lines().into_iter().filter(|line| !line.ends_with(" d: ")));
    let cells = ["00000001 d:b ff", "00000001 d:c 07", "00000003 d:b 7a", "00000003 d:c 07"];
    assert_eq!(named_cells(), cells);

    table.run("put 00000009 d:b 00");
    table.run("delete 00000001");
    run(&["--resync", "--sink=serving"]);
    assert_eq!(named_cells(), cells);
}

#[test]
#[ignore = "needs Kudu"]
fn a_sink_that_is_added_later_fills_itself_and_then_follows() {
    let mirror = Mirror::of("id:int64:key hash=2");
    mirror.source.write(&["insert id=1..100"]);
    mirror.sync(&[]);
    mirror.source.write(&["delete id=1..50"]);
    let mut running = mirror.start(&LAKE);
    let lake_ids = || {
        let flags = LAKE.map(|setting| format!("--set={setting}"));
        let read = mirror.run("read", &[&flags[0], &flags[1], "--sink=lake"]);
        rows::ids(crate::support::json_lines(&read.stdout))
    };
    running.wait_until("the snapshot", || lake_ids() == (51..=100).collect::<Vec<_>>());
    mirror.source.write(&["delete id=51..99", "insert id=101"]);
    running.wait_until("the diff", || lake_ids() == [100, 101]);
    mirror.wait_until_level(&mut running);
    running.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs Kudu"]
fn a_string_that_is_not_utf_8_stops_only_the_sink_that_cannot_hold_it() {
    let mirror = Mirror::of("id:int64:key a:string");
    mirror.source.write(&["insert id=1 a=0xff"]);
    assert_fails(mirror.once(&LAKE), &["sink lake", "column `a`: the string is not UTF-8"]);
    mirror.assert_same_rows();
}
