//! What would give other rows than the old job is never imported.

use super::{STREAMER, folder, import};
use crate::support::job::Job;

/// Imports the files with one text replaced, and expects an exit code and the start of an error.
#[track_caller]
fn assert_error(files: &[&str], (old, new, error): (&str, &str, &str), code: i32) -> String {
    let finished = import(&folder(files, |text| text.replace(old, new)), files);
    assert!(finished.code == Some(code) && finished.stderr.contains(&format!("error: {error}")), "{new}: {finished:?}");
    finished.stdout
}

#[test]
fn a_table_whose_query_cannot_be_carried_over_is_left_out() {
    const FROM: &str = "FROM real_orders WHERE total > 0";
    for (old, new, line, reason) in [
        (FROM, "FROM real_orders JOIN b ON a = b", 67, "a join"),
        (FROM, "FROM real_orders, b", 67, "a join"),
        (FROM, "FROM real_orders WHERE total > 0 GROUP BY id", 67, "an aggregate"),
        (FROM, "FROM real_orders LIMIT 5", 67, "a limit"),
        (FROM, "FROM real_orders UNION ALL SELECT * FROM b", 67, "a set operation"),
        (FROM, "FROM real_orders WHERE id IN (SELECT id FROM b)", 67, "a subquery"),
        (FROM, "FROM real_orders WHERE created_at > NOW()", 67, ""),
        (FROM, "FROM real_orders WHERE quantity > 0", 67, "there is no column `quantity`"),
        ("SELECT id, customer", "SELECT DISTINCT id, customer", 66, "`DISTINCT`"),
        ("SHA256(email)", "MASK(email)", 66, ""),
        ("SHA256(email)", "MAX(email)", 66, "an aggregate"),
        ("total, created_at", "total, created_at, ROW_NUMBER() OVER (ORDER BY id) n", 60, "a window"),
        ("SELECT id, customer", "SELECT 1, customer", 65, "its key lacks `id`"),
        ("/* Test", "CREATE FUNCTION sha256 AS 'a.B'; /*", 66, "`SHA256` is the job's own function"),
        ("'write.tasks' = '8'", "'payload.class' = 'a.Merge'", 41, "`hoodie.datasource.write.payload.class`"),
        ("'write.tasks' = '8'", "'write.novelty' = 'sesame'", 41, "unknown key"),
        ("BIGINT PRIMARY KEY NOT ENFORCED", "BIGINT", 30, "it has no `PRIMARY KEY`"),
        ("'lake/orders'", "'lake/orders' 'sesame'", 38, "expected `,` or `)`"),
    ] {
        let error = format!("shop.sql:{line}: `lake_orders` is left out: {reason}");
        let config = assert_error(&["shop.sql"], (old, new, &error), 1);
        assert!(config.contains("type: hbase") && !config.contains("type: hudi"), "{config}");
        assert!(config.contains(&format!("# error: shop.sql:{line}: ")), "{config}");
    }
}

#[test]
fn a_table_that_does_not_go_with_the_others_is_left_out() {
    for case in [
        ("= 'products')", "= 'products', 'properties.bootstrap.servers' = 'b:1')", "secured.sql:29: `kudu_products`"),
        (
            "'hash-columns' = 'id', 'hash-partition-nums' = '8'",
            "'connector' = 'print'",
            "secured.sql:24: `kudu_products`",
        ),
        ("END;", "INSERT INTO kudu_products SELECT * FROM products;", "secured.sql:29: `kudu_products`"),
    ] {
        let config = assert_error(&["secured.sql"], case, 1);
        assert!(config.contains("\n  topic: customers\n") && !config.contains("\n  products:"), "{config}");
    }
}

#[test]
fn a_script_that_is_not_understood_is_refused() {
    for case in [
        ("SET 'parallelism.default' = '4'", "DELETE FROM lake_orders", "shop.sql:5: this statement is not known"),
        ("'parallelism.default' = '4'", "'table.exec.sink.not-null-enforcer' = 'DROP'", "shop.sql:5: `lake_orders`"),
        ("`offset` = 0;", "`offset` = 0", "shop.sql:65: expected `;`"),
        ("END;", "END; SET 'a' = 'sesame", "shop.sql:70: invalid SQL"),
    ] {
        assert_error(&["shop.sql"], case, 2);
    }
}

#[test]
fn a_pipeline_is_imported_whole_or_not_at_all() {
    for case in [
        ("type: hudi", "type: doris", "pipeline.yaml:10: the sink is not"),
        ("UPPER(status)", "MASK(status)", "pipeline.yaml:16: `shop.orders` is left out"),
        ("quantity > 0", "status LIKE 'a.*'", "pipeline.yaml:17: `shop.orders` is left out: Flink CDC takes"),
        ("description: No drafts", "converter-after-transform: SOFT_DELETE", "pipeline.yaml:19: `shop.orders`"),
        (
            "source-table: shop.orders",
            r"source-table: shop.\.*",
            "pipeline.yaml:20: `shop.items_*` is left out: a second",
        ),
        (
            "source-table: shop.orders",
            "source-table: shop.orders_[0-9]",
            "pipeline.yaml:15: `shop.*` is left out: this",
        ),
        ("    primary-keys: shard, id\n", "", "pipeline.yaml:20: `shop.items_*` is left out: tables that are merged"),
    ] {
        assert_error(&["pipeline.yaml"], case, 2);
    }
}

#[test]
fn a_streamer_job_with_code_of_its_own_is_refused() {
    for case in [
        (
            "transform.SqlQueryBasedTransformer",
            "transform.FlatteningTransformer",
            "streamer.sh:14: of the transformers",
        ),
        ("sources.JsonDFSSource", "sources.JdbcSource", "streamer.sh:12: the source classes"),
        ("--source-limit 1000000", "--payload-class a.Merge", "streamer.sh:18: `trips` is left out"),
        ("--source-limit 1000000", "--run-bootstrap", "streamer.sh:18: `--run-bootstrap` is not known"),
        ("--source-limit 1000000", "$MORE_FLAGS", "streamer.sh:18: this word belongs to no flag"),
        ("${LAKE}/$TABLE", "\"$(cat path)\"", "streamer.sh:15: only a shell can tell"),
        ("a.fare > 0", "a.version / 2 > 0", "streamer.sh:20: `/` is not known to mean the same"),
        ("UPPER(a.city)", "SUBSTR(TRIM(a.city), -4)", "streamer.sh:19: a substring from the end"),
        ("hoodie.datasource.write.recordkey.field=trip_id", "", "streamer.sh:1: set `hoodie.datasource.write.record"),
        ("keygen.SimpleKeyGenerator", "keygen.OurOwn", "trips.properties:4: `trips` is left out"),
        ("# Trips", "include=base.properties", "trips.properties:1: import the file that `include` names"),
        ("# Trips", "include=trips.properties", "trips.properties:1: the files include each other"),
    ] {
        assert_error(&STREAMER, case, 2);
    }
    assert_error(&STREAMER[..1], ("", "", "streamer.sh:11: import the file that `--props` names"), 2);
}

#[test]
fn input_past_a_limit_is_refused() {
    let table = "CREATE TABLE v0 (a INT) WITH ('connector' = 'kafka'); CREATE TABLE s (a INT);";
    let doubling: String = (0..60).map(|n| format!("CREATE VIEW v{} AS SELECT a + a AS a FROM v{n};", n + 1)).collect();
    for (script, error) in [
        (format!("{table}{}", " ".repeat(1 << 20)), "larger than the limit"),
        (format!("{table}{doubling} INSERT INTO s SELECT a FROM v60"), "expand past the limit"),
        (format!("{table} INSERT INTO s SELECT a FROM {}v0{}", "(".repeat(5000), ")".repeat(5000)), "nest more than"),
        (format!("{table} INSERT INTO s SELECT a{} b FROM v0", "+a".repeat(50_000)), "past the limit"),
        (format!("{table}{}", "SHOW TABLES;".repeat(2000)), "more than the limit"),
    ] {
        let job = Job::new("");
        job.write("job.sql", script);
        let finished = import(&job, &["job.sql"]).assert_code(2);
        assert!(finished.stderr.contains(error), "{finished:?}");
    }
}
