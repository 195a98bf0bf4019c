//! The commands on a job whose source is MySQL, which keeps nothing for it.

use serde_json::{Value, json};

use crate::support::{
    job::{Job, anabranch},
    mysql::MySql,
    process,
};

#[test]
#[ignore = "needs MySQL"]
fn the_starter_config_runs_and_leaves_nothing_to_detach() {
    let mysql = MySql::private(&[]);
    let name = mysql.name();
    mysql.execute(&format!(
        "CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1);
         CREATE USER replicator IDENTIFIED BY 'sesame'; GRANT SELECT ON {name}.* TO replicator;
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO replicator"
    ));
    let config = process::run(anabranch().args(["init", "--source", "mysql"])).assert_success().stdout;
    let place = format!("database-name: {name}\n  port: {}", mysql.port());
    let config = config.replace("database-name: shop", &place).replace("localhost", "127.0.0.1");
    let job = Job::new(&config).with_variables(vec![("DB_PASSWORD", "sesame".into())]);
    job.run("validate", &["--connect", "--strict"]).assert_success();
    job.run_once().assert_success();
    assert_eq!(job.read("hudi", "orders"), [json!({"id": 1})]);

    let status: Value = job.run("status", &["--format=json"]).assert_success().stdout.parse().unwrap();
    assert_eq!((&status["tables"][0]["phase"], &status["retained_log"]), (&json!("whole"), &Value::Null));
    assert_eq!(job.run("detach", &[]).assert_success().stdout, "The source holds nothing of this job.\n");
}
