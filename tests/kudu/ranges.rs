//! Ranges that the sink adds as rows arrive.

use serde_json::{Value, json};

use super::{
    mirror::{assert_fails, start},
    stream::Stream,
};
use crate::support::{job::Job, kudu::Table, rows::upsert};

pub(super) const BY_DAY: &str = "range-column: day, range-unit: day, hash-buckets: 2";
const DAY_IN_KEY: &str = "key: [id, day], columns: {id: bigint, day: date}";

/// Such as `2026-01-01..2026-02-01`, or `2026-01-01` for a single value, as the official client lists them.
pub(super) fn ranges(table: &Table) -> Vec<String> {
    let described = table.describe();
    let ranges = described.iter().filter_map(|line| line.strip_prefix("range ")?.split(" HASH").next());
    ranges
        .map(|range| range.replace("VALUE = ", "").replace(" <= VALUES < ", "..").replace("T00:00:00.000000Z", ""))
        .collect()
}

fn on_days(days: &[&str]) -> Vec<Value> {
    days.iter().map(|day| upsert(json!({"id": 1, "day": day}))).collect()
}

#[test]
#[ignore = "needs Kudu"]
fn only_the_days_that_have_rows_get_a_range_however_far_apart_they_are() {
    let stream = Stream::new(DAY_IN_KEY, BY_DAY);
    stream.run("create", &[]).assert_success();
    assert_eq!(ranges(&stream.sink), [""; 0]);
    let days = on_days(&["2026-01-31", "9999-12-31", "2026-01-31", "0001-01-02", "2026-02-01"]);
    assert!(stream.load(&days).assert_success().stderr.contains("ranges added: 4"));
    assert_eq!(ranges(&stream.sink), ["0001-01-02", "2026-01-31", "2026-02-01", "VALUES >= 9999-12-31"]);
    assert_eq!(stream.sink.dump().len(), 4);
    stream.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs Kudu"]
fn a_timestamp_gets_the_month_that_it_has_in_utc() {
    let months = ["1969-12-01..1970-01-01", "2024-02-01..2024-03-01"];
    let in_nanoseconds = ["-2678400000000000..0", "1706745600000000000..1709251200000000000"];
    for (data_type, last, expected) in [
        ("timestamp(3)", "2024-02-29T23:59:59.999", months),
        ("timestamp_ltz(6)", "2024-03-01T00:30:00+01:00", months),
        ("timestamp(9)", "2024-02-29T23:59:59.999999999", in_nanoseconds),
    ] {
        let table = format!("columns: {{day: '{data_type}'}}");
        let stream = Stream::new(&table, "range-column: day, range-unit: month, hash-buckets: 1");
        stream.load(&on_days(&["1969-12-31T23:59:59", "2024-02-01T00:00:00", last])).assert_success();
        assert_eq!(ranges(&stream.sink), expected);
        assert_eq!(stream.sink.dump().len(), 1);
        stream.run("verify", &[]).assert_success();
    }
}

#[test]
#[ignore = "needs Kudu"]
fn an_existing_table_keeps_its_ranges_and_gets_only_the_free_part_of_a_month() {
    let stream = Stream::new("columns: {day: date}", "range-column: day, range-unit: month");
    // From 2026-01-10 to 2026-01-20. The day comes first in the key, and is hashed too.
    stream.sink.create("day:date:key id:int64:key hash=2 range=20463..20473");
    stream.load(&on_days(&["2026-01-15"])).assert_success();
    assert_eq!(ranges(&stream.sink), ["2026-01-10..2026-01-20"]);
    stream.load(&on_days(&["2026-01-25"])).assert_success();
    assert_eq!(ranges(&stream.sink), ["2026-01-10..2026-01-20", "2026-01-20..2026-02-01"]);
    assert_eq!(stream.sink.dump(), ["day=20478 id=1"]);
}

#[test]
#[ignore = "needs Kudu"]
fn too_many_days_stop_the_table_before_a_range_is_made_and_a_higher_limit_or_a_wider_unit_goes_on() {
    let stream = Stream::new(DAY_IN_KEY, BY_DAY);
    let stray: Vec<_> = (0..1001).map(|day| upsert(json!({"id": 1, "day": day}))).collect();
    assert_fails(stream.load(&stray), &["has 0 ranges and the next rows need 1001 more", "`max-ranges` is 1000"]);
    assert_eq!(ranges(&stream.sink), [""; 0]);

    let stream = Stream::new(DAY_IN_KEY, &format!("{BY_DAY}, max-ranges: 1"));
    stream.load(&on_days(&["2026-01-01"])).assert_success();
    assert_fails(stream.load(&on_days(&["2026-01-02", "2026-01-03"])), &["has 1 ranges", "raise `max-ranges`"]);
    start(&stream, &["sinks.copy.max-ranges=2", "sinks.copy.range-unit=month", "--once"]).wait().assert_success();
    assert_eq!(ranges(&stream.sink), ["2026-01-01", "2026-01-02..2026-02-01"]);
    assert_eq!(stream.sink.dump().len(), 3);
}

#[test]
#[ignore = "needs Kudu"]
fn a_row_without_a_day_is_a_bad_record_and_leaves_the_stored_row_alone() {
    let stream = Stream::new("columns: {day: timestamp(6)}", BY_DAY);
    let rows = [json!({"id": 1, "day": 0}), json!({"id": 1, "day": null}), json!({"id": 1, "day": i64::MAX})];
    assert_fails(stream.load(&rows.map(upsert)), &["line 2", "the range column `day` is null", "COALESCE"]);
    start(&stream, &["on-bad-record=dead-letter", "--once"]).wait().assert_success();
    assert_eq!(stream.sink.dump(), ["id=1 day=0"]);
    assert_eq!(ranges(&stream.sink), ["1970-01-01..1970-01-02"]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_late_row_brings_a_dropped_range_back_while_the_job_runs() {
    let stream = Stream::new("columns: {day: date}", BY_DAY);
    let row = |id, day| upsert(json!({"id": id, "day": day}));
    stream.load(&[row(1, 1), row(2, 1), row(3, 2)]).assert_success();
    let mut running = start(&stream, &["sinks.copy.commit-interval=20ms"]);
    stream.add(&[row(4, 2)]);
    running.wait_until("the new row", || stream.sink.dump().len() == 4);
    stream.sink.alter("drop_range_partition [1] [2]");
    stream.add(&[row(2, 1)]);
    running.wait_until("the late row", || stream.sink.dump() == ["id=2 day=1", "id=3 day=2", "id=4 day=2"]);
    assert_eq!(ranges(&stream.sink), ["1970-01-02", "1970-01-03"]);
}

#[test]
#[ignore = "needs Kudu"]
fn writers_that_need_the_same_ranges_at_once_all_get_them() {
    let streams = [(); 3].map(|()| Stream::new(DAY_IN_KEY, BY_DAY));
    let table = &streams[0].sink;
    streams[0].run("create", &[]).assert_success();
    let name = format!("sinks.copy.table-name={}", table.name());
    for (id, stream) in streams.iter().enumerate() {
        stream.add(&Vec::from_iter((id..id + 3).map(|day| upsert(json!({"id": id, "day": day})))));
    }
    for running in streams.each_ref().map(|stream| start(stream, &[&name, "--once"])) {
        running.wait().assert_success();
    }
    assert_eq!((ranges(table).len(), table.dump().len()), (5, 9));
}

#[test]
#[ignore = "needs Kudu"]
fn settings_that_the_table_cannot_follow_are_refused_with_the_way_out() {
    let stream = Stream::new("columns: {day: date, paid: date}", "");
    let run = |settings: &[&str]| start(&stream, &[settings, &["--once"]].concat()).wait();
    let unit = "sinks.copy.range-unit=day";
    stream.add(&on_days(&["2026-01-01"]));
    run(&["sinks.copy.range-column=day", "sinks.copy.range-splits=2026-01-01"]).assert_success();
    assert_fails(run(&[]), &["is [id, day], but the source's is [id]", "set `range-column: day`"]);
    assert_fails(run(&["sinks.copy.range-column=paid", unit]), &["has the range columns [day]", "a new table"]);
    assert_fails(run(&["sinks.copy.range-column=day", unit]), &["has a range for every `day`", "remove `range-unit`"]);

    let untyped = Stream::new("", BY_DAY);
    assert_fails(untyped.load(&on_days(&["2026-01-01"])), &["needs a date or a timestamp, but `day` is string"]);
    assert!(!untyped.sink.exists());
}

#[test]
fn validation_reports_all_that_the_settings_and_the_listed_types_show() {
    let job = Job::new(
        "state: s\nsource: {type: file, path: ., format: debezium-json}\n\
         tables: {t: {key: [id], columns: {day: date, n: int, x: double}}}\n\
         sinks: {copy: {type: kudu, masters: 127.0.0.1, range-column: day}}",
    );
    job.run("validate", &["--strict", "--set=sinks.copy.range-unit=month"]).assert_success();
    for (settings, expected) in [
        (&["sinks.copy.range-column=x"][..], &["`x` is double, which cannot be in the key"][..]),
        (&["sinks.copy.max-ranges=5"], &["needs `range-unit`"]),
        (
            &["sinks.copy.range-unit=day", "sinks.copy.range-column=n", "sinks.copy.range-splits=1", "tables.t.key=x"],
            &["but `n` is int", "leaves no room", "`x` is double"],
        ),
    ] {
        let arguments: Vec<_> = settings.iter().flat_map(|setting| ["--set", setting]).collect();
        let finished = job.run("validate", &arguments).assert_code(2);
        expected.iter().for_each(|text| assert!(format!("{finished:?}").contains(text), "{text}: {finished:?}"));
    }
}
