//! Changes for which the binlog has no rows, or not the right ones.

use serde_json::json;

use super::{Mirror, for_each, has_resynced};
use crate::support::mysql::MySql;

const CREATE: &str = "CREATE TABLE $t (id int PRIMARY KEY, n int, note varchar(9));
    INSERT INTO $t VALUES (1, 1, 'first'), (2, 2, 'second'), (13, NULL, NULL)";

#[test]
#[ignore = "needs MySQL"]
fn ddl_that_changes_rows_brings_a_new_snapshot() {
    let cases = [
        ("defaulted", "ALTER TABLE $t ADD tier int DEFAULT 3"),
        ("renamed", "ALTER TABLE $t RENAME COLUMN note TO remark"),
        ("readded", "ALTER TABLE $t DROP n; ALTER TABLE $t ADD n int"),
        ("shortened", "ALTER TABLE $t MODIFY note varchar(2)"),
        (
            "ghost",
            "CREATE TABLE _$t_gho LIKE $t; INSERT INTO _$t_gho SELECT id, 0, 'copy' FROM $t WHERE id > 1;
                   RENAME TABLE $t TO _$t_del, _$t_gho TO $t; DROP TABLE _$t_del",
        ),
        (
            "restored",
            "DROP TABLE $t; CREATE TABLE $t (id int PRIMARY KEY, n int, note varchar(9)); INSERT INTO $t VALUES (7, 7, '')",
        ),
        ("part_dropped", "ALTER TABLE $t DROP PARTITION low"),
        ("part_emptied", "ALTER TABLE $t TRUNCATE PARTITION high"),
        ("part_swapped", "DELETE FROM outside WHERE id > 1; ALTER TABLE $t EXCHANGE PARTITION low WITH TABLE outside"),
    ];
    let altered = [&cases.map(|(table, _)| table)[..], &["outside"]].concat();
    let partition = "ALTER TABLE $t PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN (99))";
    let mirror = Mirror::new(
        &(for_each(&[&altered[..], &["bystander"]].concat(), CREATE) + &for_each(&altered[6..9], partition)),
    );
    mirror.sync();
    mirror.sql(&String::from_iter(cases.map(|(table, sql)| for_each(&[table], sql))));
    mirror.assert_sync(&["bystander"], &altered);
}

#[test]
#[ignore = "needs MySQL"]
fn a_session_that_logs_less_than_whole_rows_is_not_passed_over() {
    let tables = ["minimal", "partial", "undone", "unnamed", "by_trigger"];
    let mirror = Mirror::new(&format!(
        "{} ALTER TABLE partial ADD document json; UPDATE partial SET document = JSON_OBJECT('a', 1, 'b', REPEAT('x', 99));
         ALTER TABLE partial ADD copy varchar(9) AS (document->>'$.a') STORED;
         CREATE DATABASE other; CREATE TABLE other.old_engine (id int) ENGINE=MyISAM; CREATE TABLE other.t (id int)",
        for_each(&tables, CREATE)
    ));
    mirror.sql(&format!(
        "CREATE TRIGGER other.bump AFTER INSERT ON other.t FOR EACH ROW UPDATE {}.by_trigger SET n = 9",
        mirror.database.name()
    ));
    mirror.set_tables("'*': {}, partial: {exclude: [document]}");
    mirror.sync();
    mirror.sql(
        "SET binlog_row_image = MINIMAL; UPDATE minimal SET n = 5; SET binlog_row_image = FULL;
         SET binlog_row_value_options = PARTIAL_JSON; UPDATE partial SET document = JSON_SET(document, '$.a', 2);
         SET binlog_row_value_options = '';
         BEGIN; INSERT INTO other.old_engine VALUES (1); UPDATE undone SET n = 3; SAVEPOINT s; DELETE FROM undone; ROLLBACK TO s; COMMIT;
         SET GLOBAL binlog_row_metadata = MINIMAL; UPDATE unnamed SET n = 6; SET GLOBAL binlog_row_metadata = FULL",
    );
    let log = mirror.sync();
    for table in ["minimal", "undone", "unnamed"] {
        mirror.assert_equal(table);
    }
    assert!(mirror.read("lake", "partial").iter().all(|row| row["copy"] == "2"));
    assert!(!has_resynced(&log, "by_trigger"), "{log}");

    mirror.sql("USE other; SET binlog_format = STATEMENT; INSERT INTO t VALUES (1)");
    mirror.assert_sync(&[], &["by_trigger"]);
}

/// `top` and `middle` are not replicated, and the first is in another database.
const FAMILY: &str = "CREATE DATABASE other; CREATE TABLE other.top (id int PRIMARY KEY, n int);
    CREATE TABLE middle (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES other.top (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE deleted (id int PRIMARY KEY, up int, CONSTRAINT link FOREIGN KEY (up) REFERENCES middle (id) ON DELETE CASCADE);
    CREATE TABLE nulled (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES middle (id) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE strict (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES middle (id));
    CREATE TABLE tree (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
    INSERT INTO other.top (id) VALUES (1), (2), (3), (4), (5); INSERT INTO middle SELECT id FROM other.top;
    INSERT INTO deleted VALUES (1, 1), (4, 4); INSERT INTO nulled VALUES (1, 1), (2, 2); INSERT INTO strict VALUES (3, 3);
    INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, NULL)";

#[test]
#[ignore = "needs MySQL"]
fn cascades_arrive_over_several_levels_and_through_tables_outside_the_job() {
    let mirror = Mirror::of(MySql::private(&[]), "'*': {except: [middle]}", FAMILY);
    mirror.sync();
    mirror.sql("UPDATE other.top SET n = 1; UPDATE tree SET up = 1 WHERE id = 3; SET foreign_key_checks = OFF; DELETE FROM other.top WHERE id = 5");
    mirror.assert_sync(&["deleted", "nulled", "strict", "tree"], &[]);
    mirror.sql("UPDATE other.top SET id = 20 WHERE id = 2");
    mirror.assert_sync(&["deleted", "strict", "tree"], &["nulled"]);
    mirror.sql("DELETE FROM other.top WHERE id = 1; DELETE FROM tree WHERE id = 1");
    mirror.assert_sync(&["strict"], &["deleted", "nulled", "tree"]);
    // By the time the job looks, the catalog no longer has the foreign key.
    mirror.sql("DELETE FROM other.top WHERE id = 4; ALTER TABLE deleted DROP FOREIGN KEY link");
    mirror.assert_sync(&["strict"], &["deleted"]);
}

#[test]
#[ignore = "needs MySQL"]
fn cascades_that_the_server_logs_need_no_snapshot() {
    let database = MySql::private(&["--loose-innodb-native-foreign-keys=OFF"]);
    let mirror = Mirror::of(database, "'*': {except: [middle]}", FAMILY);
    mirror.sync();
    mirror.sql("DELETE FROM other.top WHERE id = 1; UPDATE other.top SET id = 20 WHERE id = 2");
    // Versions before 9.6 cannot log them.
    match mirror.sql("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'").as_str() {
        "" => mirror.assert_sync(&[], &["deleted", "nulled"]),
        _ => mirror.assert_sync(&["deleted", "nulled"], &[]),
    }
}

#[test]
#[ignore = "needs MySQL"]
fn a_table_stops_when_it_is_gone_or_its_key_is_no_longer_unique() {
    let tables = "'*': {}, gone: {key: id}, rekeyed: {key: id}";
    let mirror = Mirror::of(MySql::private(&[]), tables, &for_each(&["gone", "found", "rekeyed", "bystander"], CREATE));
    mirror.sync();
    mirror.sql(
        "RENAME TABLE gone TO mysql.gone, found TO mysql.found; DELETE FROM bystander WHERE id = 1;
         ALTER TABLE rekeyed DROP PRIMARY KEY, ADD PRIMARY KEY (id, n); INSERT INTO rekeyed VALUES (1, 5, 'twin')",
    );
    let log = mirror.run_once().assert_code(1).stderr;
    assert!(log.contains(".gone` does not exist") && log.contains("keeps its key `id` unique any more"), "{log}");
    mirror.assert_equal("bystander");
    assert!(mirror.read("lake", "rekeyed").iter().all(|row| row["note"] != "twin"));

    mirror.sql(&for_each(&["gone", "found"], "DELETE FROM mysql.$t WHERE id = 1; RENAME TABLE mysql.$t TO $t"));
    mirror.sql("DELETE FROM rekeyed WHERE n = 1");
    mirror.run("run", &["--once", "--resync", "--table", "rekeyed"]).assert_success();
    mirror.sync();
    ["gone", "found", "rekeyed"].into_iter().for_each(|table| mirror.assert_equal(table));
}

#[test]
#[ignore = "needs MySQL"]
fn a_key_that_was_not_unique_for_a_while_brings_a_new_snapshot() {
    let cases = [
        ("same_name", "DROP INDEX U ON $t", "u"),
        ("new_name", "ALTER TABLE $t DROP KEY u", "other"),
        ("by_constraint", "ALTER TABLE $t DROP CONSTRAINT u", "u"),
        ("renamed_first", "ALTER TABLE $t RENAME INDEX u TO w; DROP INDEX w ON $t", "u"),
    ];
    let tables = cases.map(|(table, ..)| table);
    let create = "CREATE TABLE $t (id int NOT NULL, v varchar(9), UNIQUE KEY u (id), KEY k (v)); INSERT INTO $t VALUES (1, 'keep')";
    let mirror = Mirror::new(&(for_each(&tables, create) + &for_each(&["bystander"], create)));
    mirror.sync();
    for (table, drop, index) in cases {
        let twin = "INSERT INTO $t VALUES (1, 'twin'); DELETE FROM $t WHERE v = 'twin'";
        mirror.sql(&for_each(&[table], &format!("{drop}; {twin}; ALTER TABLE $t ADD UNIQUE KEY {index} (id)")));
    }
    mirror.sql("DROP INDEX k ON bystander");
    mirror.assert_sync(&["bystander"], &tables);
}

#[test]
#[ignore = "needs MySQL"]
fn a_primary_key_that_gains_a_column_stops_a_running_job_before_rows_merge() {
    let mirror = Mirror::new("CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 1)");
    let mut job = mirror.spawn(&[]);
    mirror.wait_until_equal(&mut job, "t");
    mirror.sql("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, n); INSERT INTO t VALUES (1, 2)");
    job.wait_for_log("keeps its key `id` unique any more");
    drop(job);
    assert_eq!(mirror.read("lake", "t"), [json!({"id": 1, "n": 1})]);
}

#[test]
#[ignore = "needs MySQL"]
fn a_backslash_in_an_ansi_quoted_name_hides_nothing() {
    let mirror = Mirror::of(MySql::private(&[]), "t: {exclude: ['c*']}", &for_each(&["t"], CREATE));
    mirror.sync();
    mirror.sql(r#"SET sql_mode = 'ANSI_QUOTES'; PREPARE s FROM 'ALTER TABLE t ADD "c\\" int, ADD "d" int DEFAULT 7'; EXECUTE s"#);
    mirror.sync();
    assert_eq!(Vec::from_iter(mirror.read("lake", "t").iter().map(|row| row["d"].clone())), [7, 7, 7]);
}

#[test]
#[ignore = "needs MySQL"]
fn engines_whose_rows_the_binlog_does_not_follow_are_refused() {
    let mirror = Mirror::new(
        "CREATE TABLE part (id int PRIMARY KEY) ENGINE=MyISAM; INSERT INTO part VALUES (1);
         CREATE TABLE merged (id int PRIMARY KEY) ENGINE=MERGE UNION=(part);
         CREATE TABLE hole (id int PRIMARY KEY) ENGINE=BLACKHOLE",
    );
    let log = mirror.run_once().assert_code(1).stderr;
    assert!(
        log.contains("merged` has the engine MRG_MYISAM") && log.contains("hole` has the engine BLACKHOLE"),
        "{log}"
    );
    mirror.set_tables("'*': {except: [merged, hole]}");
    mirror.assert_sync(&["part"], &[]);
}
