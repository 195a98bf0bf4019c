//! Columns that the config keeps from the sinks.

use super::{Mirror, for_each};
use crate::{
    shaping::is_in_files,
    support::{mysql::MySql, process::Running},
};

const SECRET: &str = "078-05-1120";
const CREATE: &str = "CREATE TABLE $t (id int PRIMARY KEY, ssn varchar(40)); INSERT INTO $t VALUES (1, '078-05-1120')";

#[track_caller]
fn assert_kept_secret(mirror: &Mirror, tables: &[&str]) {
    assert!(!is_in_files(&mirror.path("state"), SECRET));
    for table in tables {
        assert!(mirror.read("lake", table).iter().all(|row| !row.to_string().contains(SECRET)), "{table}");
    }
}

#[test]
#[ignore = "needs MySQL"]
fn a_renamed_hidden_column_stops_its_table_until_the_config_names_it() {
    let tables = ["replaced", "twice", "recased", "back"];
    let mirror = Mirror::of(MySql::private(&[]), "'*': {exclude: [ssn]}", &for_each(&tables, CREATE));
    mirror.sync();
    mirror.sql(
        "ALTER TABLE replaced RENAME COLUMN ssn TO ssn_old, ADD ssn varchar(40);
         ALTER TABLE twice RENAME COLUMN SSN TO passing; ALTER TABLE twice CHANGE passing tax varchar(40);
         ALTER TABLE recased CHANGE ssn SSN varchar(40); ALTER TABLE back RENAME COLUMN ssn TO tax",
    );
    mirror.sql(&for_each(&tables, "UPDATE $t SET id = 2"));
    mirror.sql("ALTER TABLE back RENAME COLUMN tax TO ssn");
    // The second run has only the journal's notes to go by.
    for _ in 0..2 {
        let log = mirror.run_once().assert_code(1).stderr;
        for name in ["ssn_old", "tax", "SSN"] {
            assert!(log.contains(&format!("which is kept from a sink, was renamed to `{name}`")), "{log}");
        }
        assert_kept_secret(&mirror, &tables);
    }
    assert_eq!(mirror.read("lake", "back")[0]["id"], 2);

    mirror.set_tables("'*': {exclude: [ssn, ssn_old, tax, SSN]}");
    mirror.sync();
    assert_kept_secret(&mirror, &tables);
    assert!(tables.iter().all(|table| mirror.read("lake", table)[0]["id"] == 2));

    mirror.set_tables("'*': {include: ['*', ssn_old], exclude: [ssn, tax, SSN]}");
    mirror.sync();
    assert_eq!(mirror.read("lake", "replaced")[0]["ssn_old"], SECRET);
}

#[test]
#[ignore = "needs MySQL"]
fn a_snapshot_that_is_ahead_of_the_stream_does_not_read_a_renamed_hidden_column() {
    let mirror = Mirror::of(MySql::private(&[]), "t: {exclude: [ssn]}", &for_each(&["t"], CREATE));
    mirror.sync();
    // The stream of `--once` has ended by the time that the snapshot waits for the table.
    let mut renaming = Running::spawn(mirror.database.client().arg(
        "--execute=DELIMITER //
         CREATE PROCEDURE await_reader() WHILE NOT EXISTS (SELECT 1 FROM information_schema.PROCESSLIST
             WHERE STATE = 'Waiting for table metadata lock') DO DO SLEEP(0.01); END WHILE //
         LOCK TABLES t WRITE // CALL await_reader() //
         ALTER TABLE t RENAME COLUMN ssn TO ssn_old, ADD ssn varchar(40) // UNLOCK TABLES //",
    ));
    renaming.wait_until("the lock", || !mirror.sql("SHOW OPEN TABLES WHERE `Table` = 't' AND In_use > 0").is_empty());
    let log = mirror.run("run", &["--once", "--resync"]).assert_code(1).stderr;
    renaming.wait().assert_success();
    assert!(log.contains("was renamed to `ssn_old`"), "{log}");
    assert_kept_secret(&mirror, &["t"]);
}

#[test]
#[ignore = "needs MySQL"]
fn a_column_that_is_no_longer_excluded_gets_its_older_values() {
    let mirror = Mirror::of(MySql::private(&[]), "t: {exclude: [ssn]}", &for_each(&["t"], CREATE));
    mirror.sync();
    mirror.set_tables("t: {}");
    mirror.assert_sync(&[], &["t"]);
    mirror.sql(&format!("INSERT INTO t VALUES (2, '{SECRET}')"));
    mirror.assert_sync(&["t"], &[]);
    assert!(is_in_files(&mirror.path("state"), SECRET));
}

#[test]
#[ignore = "needs MySQL"]
fn a_pattern_does_not_pass_the_excluded_column_of_a_table_that_was_renamed() {
    let tables = "'*': {}, users: {exclude: [ssn]}";
    let mirror = Mirror::of(MySql::private(&[]), tables, &for_each(&["users"], CREATE));
    mirror.sync();
    mirror.sql("CREATE TABLE fresh LIKE users; RENAME TABLE users TO users_old, fresh TO users");
    mirror.sql(&format!("INSERT INTO users_old VALUES (2, '{SECRET}')"));
    mirror.run_once().assert_error(&["users_old` may be `users` under a new name", "an entry of its own"]);
    assert_kept_secret(&mirror, &["users"]);
    assert!(mirror.run("read", &["--table", "users_old"]).stdout.is_empty());
    mirror.set_tables(&format!("{tables}, users_old: {{}}"));
    mirror.sync();
    mirror.assert_equal("users_old");
}
