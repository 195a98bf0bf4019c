//! `verify`, `status`, dead letters and a narrowed `--resync`, where the source is a Kudu table.

use serde_json::{Value, json};

use crate::{
    conformance::{Replica, all_sinks},
    support::{
        job::{CONFIG, anabranch},
        kudu::Cluster,
        process,
    },
};

#[test]
#[ignore = "needs every sink's server"]
fn every_sink_follows_a_kudu_table_and_a_kept_range_outlasts_a_resync_and_a_repair() {
    let table = Cluster::shared().new_table();
    table.create("id:int64:key v:string hash=2 range=0..10 range=10..20");
    table.write(&["insert id=1..3 v=a", "insert id=11 v=b", "insert id=4 v=0xff"]);
    let source = format!("type: kudu, masters: '{}', safety-margin: 0", table.cluster().masters());
    let replica = Replica::new(all_sinks(), &source, &format!("t: {{from: {}}}", table.name()));
    replica.run_once().assert_error(&["sink hudi", r#"key {"id":4}: column `v`: the string is not UTF-8"#]);
    replica.run("run", &["--once", "--set=on-bad-record=dead-letter"]).assert_success();
    let listed = process::run(anabranch().current_dir(replica.path("")).args(["dead-letters", "list", CONFIG]));
    assert_eq!(listed.assert_success().stdout.lines().count(), 1);

    table.write(&["update id=4 v=c", "delete id=2"]);
    replica.run_once().assert_success();
    let rows = [(1, "a"), (3, "a"), (4, "c"), (11, "b")].map(|(id, v)| json!({"id": id, "v": v}));
    replica.assert_rows("t", &[("id", "bigint"), ("v", "string")], &rows);
    assert_eq!(replica.run("verify", &[]).assert_success().stdout.matches("4 rows equal").count(), all_sinks().len());
    let status: Value = replica.run("status", &["--format=json"]).assert_success().stdout.parse().unwrap();
    assert!((600_000..=604_800).contains(&status["tables"][0]["headroom_seconds"].as_u64().unwrap()), "{status}");

    table.alter("drop_range_partition [10] [20]");
    assert_eq!(replica.run_once().assert_code(1).stderr.matches("hint: run with `on-drop: keep`").count(), 2);
    replica.run("run", &["--once", "--set=on-drop=keep"]).assert_success();
    let counts = || ["hudi", "hbase", "kudu"].map(|sink| replica.read(sink, "t").len());
    replica.run("verify", &["--repair"]).assert_code(3);
    let resync = ["--once", "--resync", "--sink=hbase"];
    replica.run("run", &resync).assert_error(&["sink hbase", "has kept a range"]);
    assert_eq!(counts(), [4, 4, 3]);
    replica.run("run", &[&resync[..], &["--set=on-drop=apply"]].concat()).assert_success();
    assert_eq!(counts(), [4, 3, 3]);
}
