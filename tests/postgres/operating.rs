//! The commands and the figures with which a job on a database is run.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::{
    monitor::{
        Served,
        metrics::{assert_metrics_are_documented, shipped_queries},
        page::rendered,
    },
    support::{
        job::{ANABRANCH, Job, anabranch},
        postgres::Postgres,
        process::{self, Running, Signal},
        prometheus::Prometheus,
        wait,
    },
};

pub(super) const ORDERS: &str =
    "CREATE TABLE orders (id int PRIMARY KEY, note text); INSERT INTO orders VALUES (1, 'first')";
const COUNT_OURS: &str = "SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()), \
                          (SELECT count(*) FROM pg_publication)";
const MEGABYTE: u64 = 1 << 20;

/// A job that takes every table into the sink `lake`.
pub(super) fn job_as(postgres: &Postgres, user: &str) -> Job {
    let mut source = postgres.source();
    source["username"] = user.into();
    let lake = json!({"type": "hudi", "path": "./lake/${table}", "commit-interval": "50ms"});
    let config =
        json!({"name": "j", "state": "./state", "source": source, "tables": {"*": {}}, "sinks": {"lake": lake}});
    Job::new(&config.to_string())
}

fn with_orders(postgres: Postgres) -> (Postgres, Job) {
    postgres.execute(ORDERS);
    let job = job_as(&postgres, "postgres");
    (postgres, job)
}

/// The SQL of each problem that a failing `validate --connect` reports, which every format must have whole.
#[track_caller]
pub(super) fn printed_statements(job: &Job) -> Vec<String> {
    let report = |format| job.run("validate", &["--connect", format]).assert_code(1).stdout;
    let problems: Vec<Value> = serde_json::from_str(&report("--format=json")).unwrap();
    let statements = problems.iter().filter_map(|problem| Some(problem["help"].as_str()?.split_once("run: ")?.1));
    let statements: Vec<_> = statements.map(str::to_owned).collect();
    for text in ["--format=human", "--format=github"].map(report) {
        assert!(statements.iter().all(|sql| text.contains(&format!("{sql}\n"))), "{text}");
    }
    statements
}

fn status(job: &Job) -> Value {
    job.run("status", &["--format=json"]).stdout.parse().unwrap_or_default()
}

/// Writes about this much log, which no table of the job has.
fn write_log(megabytes: u64) -> String {
    format!("SELECT pg_logical_emit_message(true, 'filler', repeat('x', {})) IS NULL", megabytes * MEGABYTE)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn detach_removes_what_a_stopped_job_has_made_and_a_resync_attaches_it_again() {
    let (postgres, job) = with_orders(Postgres::create());
    let name = postgres.name();
    assert_eq!(job.run("detach", &[]).assert_success().stdout, "The source holds nothing of this job.\n");
    job.run_once().assert_success();

    let mut running = job.spawn(&[]);
    running.wait_until("a running job", || status(&job)["ok"] == true && status(&job)["running"] == true);
    job.run("detach", &[]).assert_error(&["is in use by"]);
    let planned = job.run("detach", &["--dry-run"]).assert_success().stdout;
    assert!(planned.starts_with(&format!("Would remove replication slot `{name}`.\n")), "{planned}");
    running.stop(Signal::TERM).assert_success();
    assert_eq!(postgres.execute(COUNT_OURS), "1|1");

    let done = job.run("detach", &[]).assert_success().stdout;
    assert!(
        done.starts_with(&format!("Removed replication slot `{name}`.\nRemoved publication `{name}`.\n")),
        "{done}"
    );
    assert!(done.contains("`--resync`"), "{done}");
    assert_eq!(postgres.execute(COUNT_OURS), "0|0");
    assert_eq!(status(&job)["retained_log"], Value::Null);

    postgres.execute("DELETE FROM orders; INSERT INTO orders VALUES (2, 'unseen')");
    assert!(job.run_once().assert_code(1).stderr.contains("--resync"));
    job.run("run", &["--once", "--resync"]).assert_success();
    assert_eq!(job.read("lake", "orders"), [json!({"id": 2, "note": "unseen"})]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_sql_that_validate_prints_is_all_that_a_bare_server_needs() {
    let postgres = Postgres::private(&["wal_level=replica"]);
    // So many tables make one statement longer than any message may be.
    let long_name = |index| format!(r#""Odd ""name"" {index:040}""#);
    let others = (0..20).map(|index| format!("CREATE TABLE {} (id int PRIMARY KEY);", long_name(index)));
    postgres.execute(&format!("{ORDERS}; CREATE ROLE reader LOGIN; {}", others.collect::<String>()));
    let job = job_as(&postgres, "reader");

    let statements = printed_statements(&job);
    for start in ["ALTER SYSTEM SET wal_level", "ALTER ROLE \"reader\" REPLICATION", "GRANT", "CREATE PUBLICATION"] {
        assert!(statements.iter().any(|sql| sql.starts_with(start)), "{start} in {statements:?}");
    }
    let mut session = postgres.session();
    for sql in &statements {
        session.execute(sql);
    }
    drop(session);
    postgres.server().restart();
    job.run("validate", &["--connect", "--strict"]).assert_success();
    assert_eq!(postgres.execute(COUNT_OURS), "0|1");
    assert!(!job.path("state/j/journal").exists());

    job.run_once().assert_success();
    assert_eq!(job.read("lake", "orders").len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn validate_makes_nothing_and_gives_its_findings_even_if_the_search_for_tables_fails() {
    let (postgres, job) = with_orders(Postgres::create());
    job.run("validate", &["--connect", "--strict"]).assert_success();
    assert_eq!(postgres.execute(COUNT_OURS), "0|0");
    assert!(!job.path("state").exists());

    postgres.execute("ALTER TABLE orders REPLICA IDENTITY NOTHING");
    job.write("state/j/tables.json", "damaged");
    assert!(job.run("validate", &["--connect"]).stdout.contains("tables.json"));
    assert_eq!(printed_statements(&job), [r#"ALTER TABLE "public"."orders" REPLICA IDENTITY FULL;"#]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn status_shows_the_log_that_a_stopped_job_holds_back_and_works_without_the_database() {
    let (postgres, job) = with_orders(Postgres::private(&[]));
    job.run_once().assert_success();
    assert!(job.run("status", &[]).assert_success().stdout.contains("of log for the job, with no limit.\n"));

    postgres.server().configure(&["max_slot_wal_keep_size=64MB"]);
    postgres.execute(&write_log(20));
    let retained = status(&job)["retained_log"].take();
    let [bytes, headroom] = ["bytes", "headroom_bytes"].map(|key| retained[key].as_u64().unwrap() / MEGABYTE);
    // The server keeps whole files of 16 MB.
    assert!((20..22).contains(&bytes) && (42..=60).contains(&headroom), "{retained}");
    let text = job.run("status", &[]).assert_success().stdout;
    assert!(text.starts_with("Job j is stopped.") && text.contains("\nThe source keeps 20."), "{text}");

    postgres.server().stop();
    let down = job.run("status", &[]);
    assert!(down.stdout.contains("The journal holds ") && down.stdout.contains("phase      whole\n"), "{down:?}");
    down.assert_error(&["the retained log: cannot connect to PostgreSQL"]);
}

#[test]
#[ignore = "needs PostgreSQL, Prometheus and Chromium"]
fn the_metrics_the_alerts_and_the_page_show_the_retained_log_and_the_journal() {
    let (postgres, job) = with_orders(Postgres::private(&["max_slot_wal_keep_size=64MB"]));
    job.run_once().assert_success();
    let mut served = Served::start(&job, &["--set=journal.max-size=1mb", "--set=sinks.lake.commit-interval=1h"]);
    let prometheus = Prometheus::scraping(&served.address);
    for query in shipped_queries(true) {
        served.job.wait_until(&query, || !prometheus.query(&query).is_empty());
    }
    assert_metrics_are_documented(&served);
    served.job.wait_until("no alert", || prometheus.alerts().is_empty());

    // The slot cannot pass an open transaction, and the journal keeps what the sink has not committed.
    let mut session = postgres.session();
    session.execute("BEGIN; INSERT INTO orders VALUES (0, 'open')");
    postgres.execute(&write_log(45));
    postgres.execute(
        "INSERT INTO orders SELECT n, (SELECT string_agg(md5(n || '.' || i), '') FROM generate_series(1, 30) i)
         FROM generate_series(2, 700) n",
    );
    let alerts = ["AnabranchJournalFilling", "AnabranchRetainedLogHeadroomLow"];
    served.job.wait_until("the alerts", || prometheus.alerts() == alerts);
    served.job.wait_for_log("of log for the job, and may drop it after");
    served.await_metric("anabranch_retained_log_bytes", |bytes| bytes >= (45 * MEGABYTE) as f64);
    assert_eq!(served.metric("anabranch_journal_limit_bytes"), Some(MEGABYTE as f64));

    let page = rendered(&served.address, &job);
    for text in ["MiB</b><div class=\"muted\">of log retained, ", "in the journal, of 1 MiB", "· whole<"] {
        assert!(page.contains(text), "{text} in {page}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_endless_run_shows_how_far_its_snapshot_is_and_then_that_the_table_is_whole() {
    let (postgres, job) = with_orders(Postgres::create());
    postgres.execute("INSERT INTO orders SELECT n, 'more' FROM generate_series(2, 20000) n; ANALYZE orders");
    let mut script = Command::new("script");
    script.current_dir(job.path("")).env("TERM", "xterm").env("PROGRAM", ANABRANCH);
    let run = "exec \"$PROGRAM\" run job.yaml --set=source.snapshot.max-rows-per-second=300";
    // The job ends with its terminal.
    let mut terminal = Running::spawn(script.args(["-qf", "-c", run, "screen"]));
    let table = || status(&job)["tables"][0].take();
    terminal.wait_until("an estimate", || table()["fraction_loaded"].as_f64().is_some_and(|part| part > 0.0));
    assert_eq!(table()["phase"], "loading");
    assert!(job.run("status", &[]).stdout.contains("phase      loading, about "));
    terminal.wait_until("a bar", || fs::read_to_string(job.path("screen")).unwrap().contains("% of the snapshot, "));
    drop(terminal);

    wait::until("the job to end", || status(&job)["running"] == false);
    assert_eq!((&table()["phase"], &table()["fraction_loaded"]), (&json!("loading"), &Value::Null));
    job.run_once().assert_success();
    assert_eq!(table()["phase"], "whole");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_starter_config_takes_every_table_with_a_password_from_the_environment() {
    let postgres = Postgres::private(&[]);
    postgres.execute(&format!("{ORDERS}; CREATE ROLE replicator LOGIN SUPERUSER PASSWORD 'sesame'"));
    postgres.server().admit(&["host all replicator 127.0.0.1/32 scram-sha-256"]);
    let config = process::run(anabranch().args(["init", "--source", "postgres"])).assert_success().stdout;
    let place = format!("database-name: {}\n  port: {}", postgres.name(), postgres.server().port());
    let config = config.replace("database-name: shop", &place).replace("localhost", "127.0.0.1");
    let job = Job::new(&config).with_variables(vec![("DB_PASSWORD", "sesame".into())]);
    job.run_once().assert_success();
    assert_eq!(job.read("hudi", "orders"), [json!({"id": 1, "note": "first"})]);
}
