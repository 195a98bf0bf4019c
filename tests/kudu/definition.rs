//! A source table's definition, and its changes.

use serde_json::json;

use super::{
    mirror::{Mirror, assert_fails},
    stream::Stream,
};
use crate::support::{kudu::Table, process::Signal, rows::upsert};

const KEEP: &str = "sinks.copy.on-drop=keep";

#[test]
#[ignore = "needs Kudu"]
fn added_renamed_and_dropped_columns_reach_a_running_job() {
    let mirror = Mirror::of("id:int64:key a:string b:int32 hash=2");
    mirror.source.write(&["insert id=1..300 a=x b=1"]);
    let mut running = mirror.start(&[]);
    mirror.wait_until_level(&mut running);
    for change in [
        "add_column c INT32 --default_value=[7]",
        "column_set_default c [8]",
        "rename_column a name",
        "delete_column b",
        "column_set_comment name shown",
        "column_set_encoding name PLAIN_ENCODING",
        "rename_column id number",
        "set_comment people",
    ] {
        mirror.source.alter(change);
    }
    mirror.source.write(&["insert number=301 name=y", "update number=2 c=9", "delete number=3"]);
    // The official client fails a scan if a column is renamed or dropped just as it begins.
    running.wait_until("the last change", || mirror.sink.describe().contains(&"comment people".to_owned()));
    mirror.wait_until_level(&mut running);
    mirror.assert_same_definition();
    running.stop(Signal::TERM).assert_success();
    mirror.source.write(&["delete number=4"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_mirror_takes_a_rename_and_a_default_without_reading_the_rows_again() {
    let mirror = Mirror::of("id:int64:key a:string");
    mirror.source.write(&["insert id=1..300 a=x"]);
    mirror.sync(&[]);
    for change in [
        "rename_column a b",
        "rename_column id number",
        "add_column c INT32 --default_value=[7]",
        "column_remove_default c",
    ] {
        mirror.source.alter(change);
    }
    let stderr = mirror.sync(&[]).stderr;
    assert!(!stderr.contains("300 changes"), "{stderr}");
    mirror.assert_same_definition();
}

#[test]
#[ignore = "needs Kudu"]
fn names_that_are_swapped_between_runs_or_within_a_window_keep_their_values() {
    let mirror = Mirror::of("id:int64:key a:string b:string n:int32 hash=8");
    let swap = |first: &str, second: &str| {
        for (from, to) in [(first, "spare"), (second, first), ("spare", second)] {
            mirror.source.alter(&format!("rename_column {from} {to}"));
        }
    };
    // Far more than the job can hold, so that most tablets are scanned after the swap.
    mirror.source.write(&[&format!("insert id=1..3000 a={} b=y n=1", "x".repeat(4000))]);
    let settings = [
        "source.parallelism=1",
        "memory-limit=64mb",
        "sinks.copy.max-rows-per-second=1000",
        "sinks.copy.commit-interval=1ms",
        "--once",
    ];
    let mut running = mirror.start(&settings);
    running.wait_until("a first tablet", || mirror.checkpoint().1["begun"].as_u64() > Some(0));
    running.signal(Signal::STOP);
    swap("a", "b");
    running.signal(Signal::CONT);
    assert!(running.wait().assert_success().stderr.contains("all rows are read again"));
    mirror.assert_same_rows();
    mirror.source.write(&["delete id=10..3000"]);
    swap("a", "n");
    mirror.sync(&[]);
    mirror.assert_same_definition();
}

#[test]
#[ignore = "needs Kudu"]
fn a_change_that_was_applied_but_not_committed_is_finished_whatever_the_source_did_since() {
    let mirror = Mirror::of("id:int64:key a:string b:string");
    mirror.source.write(&["insert id=1..3 a=x b=y"]);
    mirror.sync(&[]);
    mirror.source.alter("delete_column b");
    mirror.source.alter("rename_column a c");
    assert_fails(mirror.once(&["sinks.copy.on-drop=stop"]), &["the source has dropped column `b`", "on-drop: keep"]);
    assert_eq!(mirror.sink.dump()[0], r#"id=1 a="x" b="y""#);
    // As if the job had crashed right after each of these.
    mirror.sink.alter("delete_column b");
    mirror.sink.alter("rename_column a c");
    mirror.source.alter("rename_column c d");
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn what_the_source_drops_stays_under_keep() {
    let mirror = Mirror::of("id:int64:key a:string b:int32:required range=0..10 range=10..20");
    mirror.source.write(&["insert id=1 a=x b=5", "insert id=11 a=x b=5"]);
    mirror.sync(&[KEEP]);
    for change in
        ["delete_column a", "delete_column b", "drop_range_partition [10] [20]", "add_range_partition [15] [30]"]
    {
        mirror.source.alter(change);
    }
    mirror.source.write(&["insert id=2", "insert id=25"]);
    mirror.once(&[KEEP]).assert_success();
    assert_eq!(mirror.sink.dump(), [r#"id=1 a="x" b=5"#, r#"id=11 a="x" b=5"#, "id=2 a=NULL b=0", "id=25 a=NULL b=0"]);

    mirror.source.alter("add_column a STRING");
    mirror.once(&[KEEP]).assert_success();
    assert_eq!(mirror.sink.dump()[0], "id=1 a=NULL b=5");
}

#[test]
#[ignore = "needs Kudu"]
fn a_range_with_its_own_hashing_is_added_and_dropped_even_if_it_is_the_last() {
    let mirror = Mirror::of("id:int64:key v:string hash=2 range=0..10");
    mirror.source.alter("drop_range_partition [0] [10]");
    mirror.sync(&[]);
    mirror
        .source
        .alter(r#"add_range_partition [10] [] --hash_schema={"hash_schema":[{"columns":["id"],"num_buckets":5}]}"#);
    mirror.source.write(&["insert id=10..99 v=x"]);
    mirror.sync(&[]);
    mirror.assert_same_definition();
    mirror.source.alter("drop_range_partition [10] []");
    mirror.sync(&[]);
    mirror.assert_same_definition();
}

#[test]
#[ignore = "needs Kudu"]
fn a_half_made_table_is_completed() {
    let mirror = Mirror::of("id:int64:key v:string hash=2 range=0..10 range=10..20 range=30..40");
    mirror.source.write(&["insert id=0..19 v=x"]);
    mirror.sink.create("id:int64:key v:string hash=2 range=0..10");
    mirror.sync(&[]);
    mirror.assert_same_definition();
}

#[test]
#[ignore = "needs Kudu"]
fn a_sink_with_its_own_partitioning_loses_a_dropped_range_row_by_row() {
    let mirror = Mirror::of("id:int64:key v:string range=0..10 range=10..20");
    mirror.source.write(&["insert id=0..19 v=x"]);
    let own = ["sinks.copy.hash-buckets=3"];
    mirror.sync(&own);
    assert!(mirror.sink.describe().contains(&"hash [id] 3 seed=0".to_owned()));
    mirror.source.alter("drop_range_partition [0] [10]");
    mirror.sync(&own);
    assert_eq!(mirror.sink.dump().len(), 10);
}

#[test]
#[ignore = "needs Kudu"]
fn columns_are_left_out_renamed_and_retyped_on_the_way() {
    let mirror = Mirror::of("id:int64:key a:string secret:string n:int32 range=0..10 range=10..20");
    mirror.source.write(&["insert id=1 a=x secret=s n=2", "insert id=11 a=y secret=s n=3"]);
    let shape = ["tables.t.exclude=secret", "tables.t.rename.id=number", "tables.t.columns.n=double"];
    mirror.once(&shape).assert_success();
    mirror.source.alter("drop_range_partition [10] [20]");
    mirror.source.alter("rename_column secret open");
    assert_fails(mirror.once(&shape), &["the excluded column `secret` is now named `open`"]);
    assert!(!mirror.sink.describe().concat().contains("open"));
    mirror.once(&[&shape[..], &["tables.t.include=*,open"]].concat()).assert_success();
    assert_eq!(mirror.sink.dump(), [r#"number=1 a="x" n=0x4000000000000000 open="s""#]);
    assert_eq!(mirror.sink.describe().iter().filter(|line| line.starts_with("range ")).count(), 1);
}

#[test]
#[ignore = "needs Kudu"]
fn an_excluded_column_stays_out_under_a_mistyped_or_a_new_name() {
    let mirror = Mirror::of("id:int64:key card:string pin:string");
    mirror.source.write(&["insert id=1 card=c pin=p"]);
    assert_fails(mirror.once(&["tables.t.exclude=CARD,pin"]), &["nearly matches the column `card`"]);
    mirror.once(&["tables.t.exclude=card,pin"]).assert_success();
    mirror.source.alter("rename_column card pan");
    assert_fails(mirror.once(&["tables.t.exclude=card,pin"]), &["`card` is now named `pan`"]);
    mirror.once(&["tables.t.exclude=pan,pin"]).assert_success();
    // Kudu tells a drop and an addition from a rename.
    mirror.source.alter("delete_column pin");
    mirror.source.alter("add_column n INT32 --default_value=[7]");
    mirror.once(&["tables.t.exclude=pan,pin"]).assert_success();
    assert_eq!(mirror.sink.dump(), ["id=1 n=7"]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_key_other_than_the_primary_key_is_refused_on_both_sides() {
    let mirror = Mirror::of("id:int64:key v:string");
    assert_fails(mirror.once(&["tables.t.key=v"]), &["is [id], not [v]"]);
    mirror.sink.create("v:string:key id:int64");
    assert_fails(mirror.once(&[]), &["is [v], but the source's is [id]"]);
}

fn block_sizes(table: &Table) -> Vec<String> {
    let columns = table.describe().into_iter().filter(|line| line.starts_with("column "));
    columns.map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs Kudu"]
fn a_new_table_with_one_key_column_gets_small_blocks_for_it() {
    for (key, expected) in [("key: [id]", ["4096", "0"]), ("key: [id, v]", ["0", "0"])] {
        let stream = Stream::new(key, "");
        stream.load(&[upsert(json!({"id": 1, "v": "x"}))]).assert_success();
        assert_eq!(block_sizes(&stream.sink), expected);
    }
}

#[test]
#[ignore = "needs Kudu"]
fn a_mirror_keeps_its_own_key_blocks_until_the_source_chooses_a_size() {
    let mirror = Mirror::of("id:string:key v:string");
    mirror.source.write(&["insert id=a v=x"]);
    mirror.sync(&[]);
    mirror.source.alter("column_set_encoding id PREFIX_ENCODING");
    mirror.sync(&[]);
    mirror.assert_same_definition();
    assert_eq!(block_sizes(&mirror.sink), ["4096", "0"]);
    mirror.run("verify", &[]).assert_success();

    mirror.sink.alter("column_set_block_size id 16384");
    mirror.sync(&[]);
    assert_eq!(block_sizes(&mirror.sink), ["16384", "0"]);
    mirror.source.alter("column_set_block_size id 65536");
    mirror.sync(&[]);
    assert_eq!(block_sizes(&mirror.sink), ["65536", "0"]);
}
