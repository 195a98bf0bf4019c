//! DDL is not in the log, yet it can change every row.

use serde_json::json;

use super::{Mirror, has_resynced, hinted_sql};
use crate::support::{postgres::Postgres, process::Signal, rows};

const PLAIN: &str =
    "CREATE TABLE $t (id int PRIMARY KEY, n int, s varchar(9)); INSERT INTO $t VALUES (1, 10, 'a'), (2, 20, 'b')";
const WITH_ENUM: &str = "CREATE TYPE $t_mood AS ENUM ('sad'); CREATE TABLE $t (id int PRIMARY KEY, m $t_mood);
    INSERT INTO $t VALUES (1, 'sad')";
const PARTITIONED: &str = "CREATE TABLE $t (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE $t_1 PARTITION OF $t FOR VALUES FROM (0) TO (10); CREATE TABLE $t_2 PARTITION OF $t FOR VALUES FROM (10) TO (20);
    INSERT INTO $t VALUES (1), (11)";

/// A table's name, how it starts, what is done to it, and whether that must cost a new snapshot.
const CASES: &[(&str, &str, &str, bool)] = &[
    ("constant", PLAIN, "UPDATE $t SET n = 11 WHERE id = 1; ALTER TABLE $t ADD tier text DEFAULT 'gold'", true),
    ("volatile", PLAIN, "ALTER TABLE $t ADD token text DEFAULT md5(random()::text)", true),
    (
        "stored",
        PLAIN,
        "UPDATE $t SET n = 0; UPDATE $t SET n = 5; ALTER TABLE $t ADD part int GENERATED ALWAYS AS (10 / n) STORED",
        true,
    ),
    ("same_type", PLAIN, "ALTER TABLE $t ALTER n TYPE int USING n * 2", true),
    ("new_keys", PLAIN, "ALTER TABLE $t ALTER id TYPE int USING id + 5", true),
    ("wider", PLAIN, "ALTER TABLE $t ALTER n TYPE bigint; UPDATE $t SET n = 5000000000 WHERE id = 2", true),
    ("renamed", PLAIN, "ALTER TABLE $t RENAME s TO label; INSERT INTO $t VALUES (3, 30, 'c')", true),
    ("reused_name", PLAIN, "ALTER TABLE $t DROP s; ALTER TABLE $t ADD s text", true),
    (
        "swapped",
        PLAIN,
        "CREATE TABLE $t_new (LIKE $t INCLUDING ALL); INSERT INTO $t_new VALUES (7, 7, 'n'); DROP TABLE $t; ALTER TABLE $t_new RENAME TO $t",
        true,
    ),
    (
        "unpublished",
        PLAIN,
        "ALTER PUBLICATION $p DROP TABLE $t; DELETE FROM $t WHERE id = 1; ALTER PUBLICATION $p ADD TABLE $t",
        true,
    ),
    ("label", WITH_ENUM, "ALTER TYPE $t_mood RENAME VALUE 'sad' TO 'blue'", true),
    (
        "inner_label",
        "CREATE TYPE $t_mood AS ENUM ('sad'); CREATE TABLE $t (id int PRIMARY KEY, m $t_mood[]); INSERT INTO $t VALUES (1, '{sad}')",
        "ALTER TYPE $t_mood RENAME VALUE 'sad' TO 'blue'",
        true,
    ),
    (
        "fleeting_label",
        WITH_ENUM,
        "ALTER TYPE $t_mood ADD VALUE 'galad'; COMMIT; INSERT INTO $t VALUES (2, 'galad'); ALTER TYPE $t_mood RENAME VALUE 'galad' TO 'glad'",
        true,
    ),
    ("fleeting_name", PLAIN, "ALTER TABLE $t RENAME s TO z; UPDATE $t SET z = 'x'; ALTER TABLE $t RENAME z TO s", true),
    (
        "fleeting_twin",
        PLAIN,
        "ALTER TABLE $t REPLICA IDENTITY FULL, DROP CONSTRAINT $t_pkey; INSERT INTO $t VALUES (1, 0); DELETE FROM $t WHERE n = 0; ALTER TABLE $t ADD PRIMARY KEY (id)",
        true,
    ),
    ("dropped_part", PARTITIONED, "DROP TABLE $t_1", true),
    ("emptied_part", PARTITIONED, "TRUNCATE $t_1", true),
    (
        "attached_part",
        PARTITIONED,
        "CREATE TABLE $t_3 (LIKE $t); INSERT INTO $t_3 VALUES (21); ALTER TABLE $t ATTACH PARTITION $t_3 FOR VALUES FROM (20) TO (30)",
        true,
    ),
    (
        "edited_part",
        PARTITIONED,
        "ALTER TABLE $t DETACH PARTITION $t_2; DELETE FROM $t_2; ALTER TABLE $t ATTACH PARTITION $t_2 FOR VALUES FROM (10) TO (20)",
        true,
    ),
    (
        "fleeting_part",
        PARTITIONED,
        "CREATE TABLE $t_3 PARTITION OF $t FOR VALUES FROM (20) TO (30); INSERT INTO $t VALUES (21); DROP TABLE $t_3",
        true,
    ),
    (
        "nullable",
        PLAIN,
        "ALTER TABLE $t ADD extra int; ALTER TABLE $t ALTER extra SET DEFAULT 4; INSERT INTO $t VALUES (3)",
        false,
    ),
    (
        "longer",
        PLAIN,
        "ALTER TABLE $t ALTER s TYPE text, ALTER n SET NOT NULL; INSERT INTO $t VALUES (3, 3, 'rather long')",
        false,
    ),
    ("dropped", PLAIN, "UPDATE $t SET s = 'x'; ALTER TABLE $t DROP s; UPDATE $t SET n = 1", false),
    ("clustered", PLAIN, "CLUSTER $t USING $t_pkey; CREATE INDEX ON $t (n); DELETE FROM $t WHERE id = 1", false),
    (
        "new_label",
        WITH_ENUM,
        "ALTER TYPE $t_mood ADD VALUE 'glad' BEFORE 'sad'; COMMIT; INSERT INTO $t VALUES (2, 'glad')",
        false,
    ),
];

fn check_all_cases(is_running: bool) {
    let mirror =
        Mirror::new(&Vec::from_iter(CASES.iter().map(|(name, start, ..)| start.replace("$t", name))).join(";"));
    mirror.sync();
    let mut job = is_running.then(|| mirror.spawn(&[]));
    if let Some(job) = &mut job {
        mirror.sql("INSERT INTO nullable VALUES (9)");
        mirror.wait_until_equal(job, "nullable");
    }
    for (name, _, change, _) in CASES {
        mirror.sql(&change.replace("$t", name).replace("$p", mirror.database.name()));
    }
    let log = match job {
        Some(mut job) => {
            for (name, ..) in CASES.iter().filter(|(.., resyncs)| *resyncs) {
                job.wait_for(&format!("the resync of {name}"), |job| has_resynced(&job.stderr(), name));
            }
            CASES.iter().for_each(|(name, ..)| mirror.wait_until_equal(&mut job, name));
            job.stop(Signal::TERM).assert_success().stderr
        }
        None => mirror.sync(),
    };
    for (name, _, _, resyncs) in CASES {
        mirror.assert_equal(name);
        assert_eq!(has_resynced(&log, name), *resyncs, "{name}:\n{log}");
    }
    // Each change is acted on once.
    let log = mirror.sync();
    assert!(CASES.iter().all(|(name, ..)| !has_resynced(&log, name)), "{log}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_without_rows_arrive_in_a_running_job() {
    check_all_cases(true);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_without_rows_arrive_after_the_job_was_stopped() {
    check_all_cases(false);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pattern_picks_up_a_new_table_with_the_rows_that_it_already_has() {
    let mirror = Mirror::new("CREATE TABLE first (id int PRIMARY KEY); INSERT INTO first VALUES (1)");
    mirror.edit(|config| config["source"]["discovery-interval"] = json!("100ms"));
    let mut job = mirror.spawn(&[]);
    mirror.wait_until_equal(&mut job, "first");
    mirror.sql("CREATE TABLE second (id int PRIMARY KEY); INSERT INTO second VALUES (1), (2)");
    mirror.wait_until_equal(&mut job, "second");
    mirror.sql("DELETE FROM second WHERE id = 1; INSERT INTO first VALUES (2)");
    mirror.wait_until_equal(&mut job, "second");
    mirror.wait_until_equal(&mut job, "first");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_table_that_is_locked_holds_up_no_other() {
    let mirror =
        Mirror::of(Postgres::private(&[]), "CREATE TABLE first (id int PRIMARY KEY); INSERT INTO first VALUES (1)");
    mirror.sync();
    mirror.sql("CREATE TABLE second (id int PRIMARY KEY); INSERT INTO second VALUES (1); INSERT INTO first VALUES (2)");
    let mut session = mirror.database.session();
    session.execute("BEGIN; LOCK TABLE second IN SHARE MODE");
    let mut job = mirror.spawn(&[]);
    mirror.wait_until_equal(&mut job, "first");
    session.execute("COMMIT");
    job.stop(Signal::TERM);
    mirror.sync();
    mirror.assert_equal("second");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_loses_its_key_is_unpublished_and_goes_on_once_it_is_mended() {
    let mirror = Mirror::new(&format!("{}; CREATE TABLE other (id int PRIMARY KEY)", PLAIN.replace("$t", "t")));
    mirror.edit(|config| config["tables"]["t"] = json!({"key": "id"}));
    let mut job = mirror.spawn(&[]);
    mirror.wait_until_equal(&mut job, "t");
    mirror.sql("ALTER TABLE t DROP CONSTRAINT t_pkey");
    job.wait_for_log("ADD PRIMARY KEY");
    mirror.sql("DELETE FROM t WHERE id = 1; INSERT INTO other VALUES (1)");
    mirror.wait_until_equal(&mut job, "other");
    let log = job.stop(Signal::TERM).stderr;

    mirror.sql(&hinted_sql(&log, "no index keeps the key `id` unique"));
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dropped_table_stops_and_keeps_its_rows() {
    let mirror = Mirror::new(&PLAIN.replace("$t", "t"));
    mirror.edit(|config| config["tables"] = json!({"t": {"key": "id"}}));
    mirror.sync();
    mirror.sql("DROP TABLE t");
    mirror.run_once().assert_error(&["the database has no table `t`"]);
    assert_eq!(rows::ids(mirror.read("lake", "t")), [1, 2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_excluded_column_that_is_renamed_reaches_neither_the_sink_nor_the_journal() {
    let mirror = Mirror::new("CREATE TABLE t (id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, 'card-4111')");
    mirror.edit(|config| config["tables"] = json!({"t": {"exclude": ["card"]}}));
    mirror.sync();
    mirror.sql("ALTER TABLE t RENAME card TO pan; INSERT INTO t VALUES (2, 'card-4111')");
    for _ in 0..2 {
        mirror.run_once().assert_error(&["`pan`", "exclude"]);
        assert!(!crate::shaping::is_in_files(&mirror.path("."), "card-4111"));
    }
    mirror.edit(|config| config["tables"]["t"]["exclude"] = json!(["pan"]));
    mirror.sync();
    assert_eq!(rows::sorted(mirror.read("lake", "t")), [json!({"id": 1}), json!({"id": 2})]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_primary_key_that_gains_a_column_stops_the_table_before_two_rows_become_one() {
    let mirror = Mirror::new(&PLAIN.replace("$t", "t"));
    let mut job = mirror.spawn(&[]);
    mirror.wait_until_equal(&mut job, "t");
    mirror.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n); INSERT INTO t VALUES (1, 11, 'twin')");
    job.wait_for_log("write to a new table with another `key`");
    assert!(mirror.read("lake", "t").iter().all(|row| row["s"] != "twin"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_excluded_column_stays_out_under_a_passing_name_and_gets_its_values_once_it_is_wanted() {
    let mirror = Mirror::new("CREATE TABLE t (id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, 'card-4111')");
    mirror.edit(|config| config["tables"] = json!({"t": {"exclude": ["card"]}}));
    mirror.sync();
    mirror.sql(
        "ALTER TABLE t RENAME card TO pan; INSERT INTO t VALUES (2, 'card-4111'); ALTER TABLE t RENAME pan TO card",
    );
    mirror.sync();
    assert!(!crate::shaping::is_in_files(&mirror.path("."), "card-4111"));
    mirror.edit(|config| config["tables"] = json!({"t": {}}));
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pattern_does_not_pass_the_excluded_column_of_a_table_that_was_renamed() {
    let mirror = Mirror::new(
        "CREATE TABLE users (id int PRIMARY KEY, card text); INSERT INTO users VALUES (1, 'card-4111');
         CREATE TABLE users_roles (id int PRIMARY KEY); INSERT INTO users_roles VALUES (1)",
    );
    mirror.edit(|config| config["tables"]["users"] = json!({"exclude": ["card"]}));
    mirror.sync();
    mirror.assert_equal("users_roles");
    mirror.sql("ALTER TABLE users RENAME TO users_old; CREATE TABLE users (LIKE users_old INCLUDING ALL)");
    mirror.run_once().assert_error(&["users_old` may be `users` under a new name", "an entry of its own"]);
    assert!(!crate::shaping::is_in_files(&mirror.path("."), "card-4111"));
    mirror.edit(|config| config["tables"]["users_old"] = json!({}));
    mirror.sync();
    mirror.assert_equal("users_old");
}
