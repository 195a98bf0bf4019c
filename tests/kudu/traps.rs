//! Ways in which a Kudu replica can lose data without any error.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::{
    mirror::{Mirror, SLOWLY, assert_fails, start},
    stream::Stream,
};
use crate::support::{
    kudu::Cluster,
    process::Signal,
    rows::{delete, upsert},
    wait,
};

#[test]
#[ignore = "needs Kudu"]
fn no_flush_mode_hides_a_row_error_and_the_checkpoint_stays_before_it() {
    let strict = Cluster::private(1, &["--max_cell_size_bytes=100"]);
    let mirror = Mirror::between(&Cluster::shared(), &strict);
    mirror.source.create("id:int64:key v:string");
    mirror.source.write(&["insert id=1..50 v=x", &format!("update id=25 v={}", "x".repeat(101))]);
    for mode in ["AUTO_FLUSH_BACKGROUND", "AUTO_FLUSH_SYNC", "MANUAL_FLUSH"] {
        let finished =
            mirror.once(&[&format!("sinks.copy.writer.flushMode={mode}"), "sinks.copy.writer.maxBufferSize=10"]);
        assert_fails(finished, &["refused the row", "value too large for column 'v'"]);
        assert!(mirror.checkpoint().1.is_object() && !mirror.is_mid_tablet(), "{mode}");
    }
    strict.set_flag("tserver-0", "max_cell_size_bytes", "1000");
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_window_starts_exactly_where_the_last_one_ended() {
    let mirror = Mirror::of("id:int64:key v:string");
    mirror.sync(&[]);
    let (end, _) = mirror.checkpoint();
    mirror.source.alter("delete_column v");
    mirror.once(&["sinks.copy.on-drop=stop"]).assert_code(1);
    assert_eq!(mirror.checkpoint().1["start"], end);
}

#[test]
#[ignore = "needs Kudu"]
fn a_single_run_holds_what_was_written_before_its_start_and_nothing_later() {
    let mirror = Mirror::of("id:int64:key v:string hash=4");
    mirror.source.write(&["insert id=1..20 v=before"]);
    let before = mirror.source.dump();
    let began = SystemTime::now();
    let mut running = mirror.start(&["--once", "source.safety-margin=3s"]);
    running.wait_until("a first checkpoint", || mirror.checkpoint().0 > 0);
    mirror.source.write(&["upsert id=10..30 v=after"]);
    running.wait().assert_success();
    assert!(began.elapsed().unwrap() >= Duration::from_secs(3), "the margin was not waited out");
    assert_eq!(mirror.sink.dump(), before);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_running_job_stays_the_safety_margin_behind() {
    let mirror = Mirror::of("id:int64:key");
    mirror.source.write(&["insert id=1"]);
    let mut running = mirror.start(&["source.safety-margin=1h"]);
    running.wait_until("a finished window", || matches!(mirror.checkpoint(), (1.., window) if window.is_null()));
    let end = UNIX_EPOCH + Duration::from_micros(mirror.checkpoint().0 >> 12);
    assert!(end.elapsed().unwrap() >= Duration::from_secs(3600));
    assert_eq!(mirror.sink.dump(), [""; 0]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_range_that_is_dropped_and_added_again_loses_its_rows_and_a_new_one_brings_its_own() {
    let mirror = Mirror::of("id:int64:key hash=2 range=0..10 range=10..20");
    mirror.source.write(&["insert id=0..19"]);
    let mut running = mirror.start(&[]);
    mirror.wait_until_level(&mut running);
    running.signal(Signal::STOP);
    for change in ["drop_range_partition [0] [10]", "add_range_partition [0] [10]", "add_range_partition [20] [30]"] {
        mirror.source.alter(change);
    }
    mirror.source.write(&["insert id=5", "insert id=20..29"]);
    running.signal(Signal::CONT);
    mirror.wait_until_level(&mut running);
}

#[test]
#[ignore = "needs Kudu"]
fn a_range_that_is_dropped_within_a_window_is_not_taken_for_the_end_of_the_table() {
    let mirror = Mirror::of("id:int64:key range=0..20000 range=20000..30000");
    mirror.source.write(&["insert id=0..20999"]);
    let mut running = mirror.start(&[&SLOWLY[..], &["source.parallelism=1"]].concat());
    running.wait_until("a checkpoint within the first tablet", || mirror.is_mid_tablet());
    running.stop(Signal::KILL);
    mirror.source.alter("drop_range_partition [0] [20000]");
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_table_that_was_created_again_on_either_side_stops_the_job_until_a_resync() {
    let mirror = Mirror::of("id:int64:key");
    mirror.source.write(&["insert id=1..9"]);
    mirror.sync(&[]);
    mirror.source.alter("delete");
    assert_fails(mirror.once(&[]), &[mirror.source.name()]);
    mirror.source.create("id:int64:key");
    mirror.source.write(&["insert id=5..15"]);
    assert_fails(mirror.once(&[]), &["was dropped and created again", "run --resync"]);
    mirror.sync(&["--resync"]);

    mirror.sink.alter("delete");
    assert_fails(mirror.once(&[]), &["is missing, although it was written before", "run --resync"]);
    mirror.sink.create("id:int64:key");
    assert_fails(mirror.once(&[]), &["is not the table that was written", "run --resync"]);
    mirror.sync(&["--resync"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_checkpoint_is_bound_to_both_clusters() {
    let mirror = Mirror::of("id:int64:key");
    let other = Cluster::private(1, &[]);
    mirror.sync(&[]);
    for table in [&mirror.source, &mirror.sink] {
        other.table(table.name()).create("id:int64:key");
    }
    assert_fails(mirror.once(&[&format!("source.masters={}", other.masters())]), &["the source is now the cluster"]);
    assert_fails(mirror.once(&[&format!("sinks.copy.masters={}", other.masters())]), &["is in another cluster"]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_sink_that_is_the_source_itself_is_refused_under_any_address() {
    let mirror = Mirror::of("id:int64:key");
    mirror.source.write(&["insert id=1"]);
    let alias = mirror.source.cluster().masters().replace("127.0.0.1", "localhost");
    let itself = [format!("sinks.copy.table-name={}", mirror.source.name()), format!("sinks.copy.masters={alias}")];
    for flag in ["--once", "--resync"] {
        assert_fails(mirror.start(&[&itself[0], &itself[1], flag]).wait(), &["is the source itself"]);
    }
    assert_eq!(mirror.source.dump(), ["id=1"]);
}

#[test]
#[ignore = "needs Kudu"]
fn lost_history_stops_the_job_and_a_resync_removes_stale_rows_without_emptying_the_sink() {
    let mirror = Mirror::of("id:int64:key v:string hash=2");
    mirror.source.write(&["insert id=1..100 v=x"]);
    mirror.sync(&[]);
    let position = UNIX_EPOCH + Duration::from_micros(mirror.checkpoint().0 >> 12);
    mirror.source.write(&["delete id=1..10", "upsert id=90..110 v=y"]);
    mirror.source.alter("set_extra_config kudu.table.history_max_age_sec 1");
    wait::until("the position to pass out of the history", || position.elapsed().unwrap() > Duration::from_secs(2));
    assert_fails(mirror.once(&[]), &["no longer reaches back", "run --resync"]);
    mirror.source.alter("set_extra_config kudu.table.history_max_age_sec 3600");
    let stderr = mirror.sync(&["--resync"]).stderr;
    assert!(stderr.contains("10 stale rows"), "{stderr}");
    mirror.source.write(&["delete id=11"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_first_run_refuses_a_sink_that_has_rows() {
    let mirror = Mirror::of("id:int64:key");
    mirror.sink.create("id:int64:key");
    mirror.sink.write(&["insert id=1"]);
    assert_fails(mirror.once(&[]), &["has rows but no position", "--resync"]);
    mirror.sync(&["--resync"]);
}

#[test]
#[ignore = "needs Kudu"]
fn columns_go_by_name_and_a_name_that_is_dropped_and_added_again_loses_its_values() {
    let mirror = Mirror::of("id:int64:key a:string b:string");
    mirror.source.write(&["insert id=1 a=x b=y"]);
    mirror.sink.create("id:int64:key b:string a:string");
    mirror.once(&[]).assert_success();
    assert_eq!(mirror.sink.dump(), [r#"id=1 b="y" a="x""#]);
    mirror.source.alter("delete_column a");
    mirror.source.alter("add_column a INT32 --default_value=[3]");
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_null_replaces_an_old_value_and_a_default() {
    let mirror = Mirror::of("id:int64:key n:int32:default=7");
    mirror.source.write(&["insert id=1 n=1", "insert id=2 n=NULL"]);
    mirror.sync(&[]);
    mirror.source.write(&["update id=1 n=NULL"]);
    mirror.sync(&[]);
    assert_eq!(mirror.sink.dump(), ["id=1 n=NULL", "id=2 n=NULL"]);
}

#[test]
#[ignore = "needs Kudu"]
fn an_immutable_column_follows_a_delete_and_an_insert_within_one_window() {
    let mirror = Mirror::of("id:int64:key n:int32:immutable");
    mirror.source.write(&["insert id=1 n=1"]);
    mirror.sync(&[]);
    mirror.source.write(&["delete id=1", "insert id=1 n=2"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn writes_to_one_key_keep_their_order_with_many_calls_under_way_and_after_timeouts() {
    let cluster = Cluster::private(1, &["--rpc_service_queue_length=1"]);
    let stream = Stream::on(&cluster, "", "hash-buckets: 2, writer.maxBufferSize: 3, writer.operationTimeout: 500ms");
    let mut random = fastrand::Rng::with_seed(1);
    let mut last = std::collections::BTreeMap::new();
    let mut events = |versions: std::ops::Range<i64>| {
        let event = |n| {
            let id = random.i64(0..600);
            let is_delete = random.u8(..5) == 0;
            last.insert(id, (!is_delete).then_some(n));
            let again = [upsert(json!({"id": id, "n": -1})), upsert(json!({"id": id, "n": -2}))];
            again.into_iter().chain([if is_delete {
                delete(json!({"id": id}))
            } else {
                upsert(json!({"id": id, "n": n}))
            }])
        };
        versions.flat_map(event).collect::<Vec<_>>()
    };
    stream.add(&events(0..300));
    // A single run gives up after a few timeouts, which a busy machine alone can cause.
    start(&stream, &["sinks.copy.writer.operationTimeout=60s", "--once"]).wait().assert_success();
    let mut running = start(&stream, &["sinks.copy.commit-interval=50ms"]);
    cluster.signal("tserver-0", Signal::STOP);
    stream.add(&events(300..1000));
    running.wait_for_log("timed out");
    cluster.signal("tserver-0", Signal::CONT);
    let mut expected: Vec<_> = last.iter().filter_map(|(id, n)| Some(format!("id={id} n={}", (*n)?))).collect();
    expected.sort();
    running.wait_until("the last version of each row", || stream.sink.dump() == expected);
    running.stop(Signal::TERM).assert_success();
    assert_eq!(stream.sink.dump(), expected);
}

#[test]
#[ignore = "needs Kudu"]
fn neither_a_page_of_locations_nor_an_empty_batch_is_the_end() {
    let cluster = Cluster::private(1, &[]);
    let mirror = Mirror::between(&cluster, &cluster);
    mirror.source.create("id:int64:key v:string hash=35 range=0..100 range=200..300 range=400..500");
    mirror.source.write(&["insert id=0..99", "insert id=200..299", "insert id=400..499"]);
    mirror.sync(&[]);

    let sparse = Mirror::between(&cluster, &cluster);
    sparse.source.create("id:int64:key v:string");
    sparse.source.write(&["insert id=1..400"]);
    sparse.sync(&[]);
    sparse.source.write(&["update id=400 v=x"]);
    // Each call then ends after one block of rows, of which the diff may keep none.
    cluster.set_flag("tserver-0", "scanner_inject_latency_on_each_batch_ms", "510");
    sparse.once(&[]).assert_success();
    cluster.set_flag("tserver-0", "scanner_inject_latency_on_each_batch_ms", "0");
    sparse.assert_same_rows();
}

#[test]
#[ignore = "needs Kudu"]
fn a_row_that_lived_only_during_an_interrupted_window_does_not_stay() {
    let mirror = Mirror::of("id:int64:key");
    mirror.sync(&[]);
    mirror.source.write(&["insert id=1..30000"]);
    let mut running = mirror.start(&[SLOWLY[0], "source.discovery-interval=2h", "sinks.copy.commit-interval=1h"]);
    running.wait_until("a first row", || !mirror.sink.dump().is_empty());
    running.stop(Signal::KILL);
    // A new diff from the same start would omit these.
    mirror.source.write(&["delete id=1..30000"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_writer_whose_table_is_altered_by_hand_goes_on_with_the_table_as_it_is() {
    let stream = Stream::new("", "commit-interval: 20ms");
    stream.load(&[upsert(json!({"id": 1, "a": "x", "b": "y"}))]).assert_success();
    let mut running = stream.spawn(&[]);
    stream.add(&[upsert(json!({"id": 2, "a": "x", "b": "y"}))]);
    running.wait_until("the second row", || stream.sink.dump().len() == 2);
    stream.sink.alter("delete_column a");
    stream.add(&[upsert(json!({"id": 3, "b": "z"}))]);
    running.wait_until("the third row", || stream.sink.dump().contains(&r#"id=3 b="z""#.to_owned()));
}
