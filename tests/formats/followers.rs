//! A live MySQL with the real Canal and Maxwell. Each sink must come to equal what MySQL's own client reads.

use serde_json::{Value, json};

use super::comparable;
use crate::{
    conformance::{Replica, all_sinks, one_sink},
    support::{
        binlog::{Follower, Program},
        databases::MySql,
        fixture, json_lines,
        process::Signal,
        rows::{self, sorted},
    },
};

/// SQL for a column's value as `read` prints it.
fn as_printed(column: &str, definition: &str) -> String {
    let name = definition.split(['(', ' ']).next().unwrap();
    let without_empty_fraction = format!("REPLACE({column}, '.000000', '')");
    match (name, definition) {
        (_, "bit(1)") => format!("{column} = 1"),
        (_, "bit(64)") => format!("CONCAT({column} + 0)"),
        (_, "bigint unsigned") | ("decimal" | "json" | "enum" | "set", _) => format!("CONCAT({column})"),
        ("bit" | "year" | "int", _) => format!("CAST({column} AS SIGNED)"),
        ("binary" | "varbinary" | "blob" | "point", _) => format!("TO_BASE64({column})"),
        ("time", _) => without_empty_fraction,
        ("date" | "datetime" | "timestamp", _) => {
            format!("IF(MONTH({column}) * DAY({column}) = 0, NULL, REPLACE({without_empty_fraction}, ' ', 'T'))")
        }
        _ => column.to_owned(),
    }
}

fn source_rows(database: &MySql, table: &str) -> Vec<Value> {
    let columns = database.execute(&format!("SHOW COLUMNS FROM {table}"));
    let fields = columns.lines().map(|line| {
        let [column, definition, ..] = Vec::from_iter(line.split('\t'))[..] else { panic!("{line}") };
        format!("'{}', {}", column.to_lowercase(), as_printed(column, definition))
    });
    json_lines(&database.execute(&format!("SELECT JSON_OBJECT({}) FROM {table}", Vec::from_iter(fields).join(", "))))
}

/// Runs the job until each of `tables` has the keys that it has in MySQL, and then compares all values.
#[track_caller]
fn assert_follows(follower: &Follower, replica: &Replica, arguments: &[&str], tables: &[&str]) {
    let expected = Vec::from_iter(tables.iter().map(|&table| (table, source_rows(&follower.database, table))));
    assert_comes_to(replica, arguments, &expected);
}

#[track_caller]
fn assert_comes_to(replica: &Replica, arguments: &[&str], expected: &[(&str, Vec<Value>)]) {
    let keys = |rows: &[Value]| sorted(rows.iter().map(|row| json!({"id": row["id"]})).collect());
    let read = |sink, table| json_lines(&replica.run("read", &["--sink", sink, "--table", table]).stdout);
    let mut job = replica.spawn(arguments);
    for (table, rows) in expected {
        for sink in replica.sinks() {
            job.wait_until(&format!("the keys of {table} in {sink}"), || keys(&read(sink, table)) == keys(rows));
            rows::assert_same(comparable(read(sink, table), sink), &comparable(rows.clone(), sink), sink);
        }
    }
    job.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs Kafka, MySQL, Canal and every sink's server"]
fn canal_brings_every_type_in_every_spelling() {
    let canal = Follower::start(Program::Canal);
    canal.database.execute(&(fixture("databases/mysql-types.sql") + &fixture("databases/mysql-spellings.sql")));
    let replica = Replica::new(all_sinks(), &canal.source(), "'*': {}");
    let tables = ["kinds", "spellings"];
    assert_follows(&canal, &replica, &[], &tables);

    // It now has the types as the server spells them.
    canal.restart();
    canal.database.execute(
        "DELETE FROM kinds WHERE id = 3; UPDATE kinds SET id = id + 10, feeling = 'sad';
         DELETE FROM spellings WHERE id = 4; UPDATE spellings SET id = id ^ 64, sure = 0",
    );
    assert_follows(&canal, &replica, &[], &tables);
}

#[test]
#[ignore = "needs Kafka, MySQL, Maxwell and every sink's server"]
fn maxwell_brings_every_type_that_is_listed_from_a_bootstrap_and_from_the_binlog() {
    let maxwell = Follower::start(Program::Maxwell);
    let database = &maxwell.database;
    let name = maxwell.database.name();
    // Maxwell gets a time right only within one day, and writes a geometry as text. Its bootstrap swaps the bytes of bits.
    let fixed = "UPDATE kinds SET span = '23:59:59.000001', bits = 257; ALTER TABLE kinds DROP wide, DROP spot";
    database.execute(&format!("{} {fixed}", fixture("databases/mysql-types.sql")));
    let columns = "huge: 'decimal(20,0)', fixed: 'decimal(38,10)', one_bit: boolean, raw: bytes, day: date, span: time(6), \
                   stamp0: timestamp(6), stamp6: timestamp(6), instant: timestamp(6), choices: array<string>";
    let table = format!("kinds: {{exclude: [wide, spot], columns: {{{columns}}}}}");
    let replica = Replica::new(all_sinks(), &maxwell.source(), &table);
    let expected = || {
        let mut rows = source_rows(database, "kinds");
        for set in rows.iter_mut().map(|row| &mut row["choices"]).filter(|set| set.is_string()) {
            *set = set.as_str().unwrap().split_terminator(',').collect();
        }
        [("kinds", rows)]
    };
    database
        .execute("DELETE FROM kinds WHERE id = 3; UPDATE kinds SET id = id + 10; INSERT INTO kinds (id) VALUES (4)");
    assert_comes_to(&replica, &[], &expected());

    database.execute(&format!(
        "SET sql_log_bin = 0; UPDATE kinds SET choices = 'b'; INSERT INTO kinds (id) VALUES (5); SET sql_log_bin = 1;
         INSERT INTO {name}_maxwell.bootstrap (database_name, table_name) VALUES ('{name}', 'kinds')"
    ));
    assert_comes_to(&replica, &[], &expected());
}

/// The error with which a job of one table ends.
#[track_caller]
fn await_stop(replica: &Replica, arguments: &[&str], parts: &[&str]) -> String {
    let log = replica.spawn(arguments).wait().assert_code(1).stderr;
    assert!(parts.iter().all(|part| log.contains(part)), "{log}");
    log
}

/// Follows a hint to move past the record that `log` names.
fn seek_past(replica: &Replica, log: &str) {
    let digits = log.rsplit_once("offset ").unwrap().1.split(|c: char| !c.is_ascii_digit()).next().unwrap();
    let place = format!("partition:0,offset:{}", digits.parse::<u64>().unwrap() + 1);
    replica.run("seek", &["--sink", "hudi", "--table", "t", "--to", &place]).assert_success();
}

fn ddl_is_followed_or_stops_the_table(program: Program) {
    const APPLY: &[&str] = &["--set=source.on-truncate=apply"];
    const CREATE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int)";
    let follower = Follower::start(program);
    let database = &follower.database;
    let replica = Replica::new(one_sink(), &follower.source(), "t: {key: [id]}");
    database.execute(&format!(
        "{CREATE}; DROP TABLE t; {CREATE}; INSERT INTO t VALUES (1, 1), (2, 2);
         ALTER TABLE t CHANGE id ID int; UPDATE t SET ID = 3 WHERE ID = 1; DELETE FROM t WHERE ID = 2;
         CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho SELECT * FROM t;
         RENAME TABLE t TO _t_del, _t_gho TO t; INSERT INTO t VALUES (4, 4)"
    ));
    assert_follows(&follower, &replica, &[], &["t"]);

    database.execute(&format!("DROP TABLE _t_del, t; {CREATE}; INSERT INTO t VALUES (5, 5)"));
    await_stop(&replica, &[], &["the source table was dropped", "`on-truncate: apply`"]);
    assert_follows(&follower, &replica, APPLY, &["t"]);

    database.execute(&format!("RENAME TABLE t TO u; {CREATE}; INSERT INTO t VALUES (6, 6)"));
    await_stop(&replica, &[], &["the source table was renamed"]);
    assert_follows(&follower, &replica, APPLY, &["t"]);

    database.execute("ALTER TABLE t ADD tier int DEFAULT 7; INSERT INTO t VALUES (7, 7, 7); UPDATE t SET n = 0");
    database.execute("INSERT INTO t VALUES (8, 8, 8)");
    await_stop(&replica, &[], &["`tier` was added with a default", "`columns`"]);
    assert_follows(&follower, &replica, &["--set=tables.t.columns.tier=int"], &["t"]);

    database.execute("RENAME TABLE t TO v, u TO t; UPDATE t SET n = 0");
    await_stop(&replica, APPLY, &["has got the rows of `u`", "`on-truncate: skip`", "`anabranch seek --to latest`"]);
    let kept = [source_rows(database, "v"), source_rows(database, "t")].concat();
    assert_comes_to(&replica, &["--set=source.on-truncate=skip"], &[("t", kept)]);
    let new = Replica::new(one_sink(), &follower.source(), "t: {key: [id]}");
    new.run("seek", &["--sink", "hudi", "--to", "latest"]).assert_success();
    database.execute("UPDATE t SET n = 1");
    assert_follows(&follower, &new, &[], &["t"]);
}

#[test]
#[ignore = "needs Kafka, MySQL and Canal"]
fn a_table_of_canal_that_is_dropped_renamed_or_swapped_is_followed_or_stops() {
    ddl_is_followed_or_stops_the_table(Program::Canal);
}

#[test]
#[ignore = "needs Kafka, MySQL and Maxwell"]
fn a_table_of_maxwell_that_is_dropped_renamed_or_swapped_is_followed_or_stops() {
    ddl_is_followed_or_stops_the_table(Program::Maxwell);
}

#[test]
#[ignore = "needs Kafka, MySQL and Canal"]
fn an_xa_transaction_that_is_rolled_back_after_its_rows_were_sent_stops_the_table() {
    let canal = Follower::start(Program::Canal);
    let replica = Replica::new(one_sink(), &canal.source(), "t: {key: [id]}");
    let xa = |id: u8, end: &str| {
        let work = format!("INSERT INTO t VALUES ({id})");
        canal.database.execute(&format!("XA START 'x'; {work}; XA END 'x'; XA PREPARE 'x'; XA {end} 'x'"));
    };
    canal.database.execute("CREATE TABLE t (id int PRIMARY KEY)");
    xa(1, "COMMIT");
    xa(2, "ROLLBACK");
    let log = await_stop(&replica, &["--set=on-bad-record=dead-letter"], &["XA ROLLBACK X'78'", "`anabranch seek`"]);
    canal.database.execute("INSERT INTO t VALUES (2), (3); DELETE FROM t WHERE id = 2");
    seek_past(&replica, &log);
    assert_follows(&canal, &replica, &[], &["t"]);
}

#[test]
#[ignore = "needs Kafka, MySQL and Maxwell"]
fn a_skeleton_row_deletes_its_row_but_never_replaces_one() {
    let maxwell = Follower::start(Program::Maxwell);
    let replica = Replica::new(one_sink(), &maxwell.source(), "t: {key: [id]}");
    maxwell.database.execute(
        "CREATE TABLE t (id int PRIMARY KEY, note mediumtext); INSERT INTO t VALUES (1, 'kept'), (2, 'gone');
         SET sql_log_bin = 0; UPDATE t SET note = REPEAT('x', 1100000) WHERE id = 2; SET sql_log_bin = 1;
         DELETE FROM t WHERE id = 2; UPDATE t SET note = REPEAT('x', 1100000)",
    );
    await_stop(&replica, &[], &["only its key: RecordTooLargeException", "`on-bad-record: dead-letter`"]);
    replica.assert_read("t", &[json!({"id": 1, "note": "kept"})]);
    maxwell.database.execute(
        "SET sql_log_bin = 0; UPDATE t SET note = ''; SET sql_log_bin = 1;
         UPDATE t SET note = 'again'; INSERT INTO t VALUES (3, 'new')",
    );
    assert_follows(
        &maxwell,
        &replica,
        &["--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"],
        &["t"],
    );
}
