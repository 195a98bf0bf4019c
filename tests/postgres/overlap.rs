//! Changes that leave long values out, made during the snapshot of a table that is no plain mirror.

use serde_json::json;

use super::{LONG_TEXT, Mirror};
use crate::support::{json_lines, process::Signal, rows};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_filter_and_soft_deletes_get_past_the_updates_of_rows_that_the_snapshot_has_missed() {
    let mirror = Mirror::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text);
         INSERT INTO t SELECT id, id, {LONG_TEXT} || id FROM generate_series(100, 400) id"
    ));
    mirror.edit(|config| {
        let sink = |name: &str, table| {
            let path = format!("./{name}/${{table}}");
            json!({"type": "hudi", "path": path, "commit-interval": "100ms", "tables": {"t": table}})
        };
        let even = sink("even", json!({"filter": "n % 2 = 0"}));
        config["sinks"] = json!({"even": even, "soft": sink("soft", json!({"write-as": "soft-delete"}))});
    });
    let read = |sink| json_lines(&mirror.run("read", &["--sink", sink, "--table", "t"]).stdout);
    let mut job = mirror.spawn(&["--set=source.snapshot.max-rows-per-second=20"]);
    job.wait_until("the first chunks", || read("even").len() > 3 && read("soft").len() > 6);
    job.stop(Signal::KILL);
    // Rows that have been read enter and leave the filter. Others are gone before the snapshot comes to them.
    mirror.sql(
        "UPDATE t SET n = n + 1 WHERE id IN (100, 101, 102, 103, 390, 391, 392, 393);
         DELETE FROM t WHERE id IN (390, 391); UPDATE t SET id = id - 100 WHERE id IN (102, 103);
         UPDATE t SET id = id - 380 WHERE id IN (392, 393)",
    );
    mirror.sync();
    for (sink, condition) in [("even", "n % 2 = 0"), ("soft", "true")] {
        let live = read(sink).into_iter().filter(|row| row["_deleted"] != true);
        let found = live.map(|row| json!({"id": row["id"], "n": row["n"], "body": row["body"]})).collect();
        let expected = rows::sorted(mirror.database.rows(&format!("SELECT * FROM t WHERE {condition}")));
        rows::assert_same(rows::sorted(found), &expected, sink);
    }
}
