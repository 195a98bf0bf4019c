//! The PostgreSQL source, against real servers.

mod changes;
mod ddl;
mod operating;
mod overlap;
mod security;
mod slot;
mod snapshot;
mod types;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::support::{
    databases::{has_resynced, hinted_sql},
    job::{CONFIG, Job},
    json_lines,
    postgres::Postgres,
    process::Running,
    rows,
};

/// A text that PostgreSQL stores outside its row, since it does not compress.
const LONG_TEXT: &str = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))";

/// A job that mirrors a database into the Hudi sink `lake`.
struct Mirror {
    job: Job,
    database: Postgres,
}

impl Deref for Mirror {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Mirror {
    /// For all tables of a new database on the shared server, in which `sql` has been run.
    fn new(sql: &str) -> Self {
        Self::of(Postgres::create(), sql)
    }

    fn of(database: Postgres, sql: &str) -> Self {
        database.execute(sql);
        let sink = json!({"type": "hudi", "path": "./lake/${table}", "commit-interval": "100ms"});
        let config =
            json!({"state": "./state", "source": database.source(), "tables": {"*": {}}, "sinks": {"lake": sink}});
        Self { job: Job::new(&config.to_string()), database }
    }

    /// Changes the job's config.
    fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut config = serde_json::from_slice(&std::fs::read(self.path(CONFIG)).unwrap()).unwrap();
        change(&mut config);
        self.write(CONFIG, config.to_string());
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        self.database.execute(sql)
    }

    /// Runs the job to the database's present end, and returns its log.
    #[track_caller]
    fn sync(&self) -> String {
        self.run_once().assert_success().stderr
    }

    /// The rows of a table in the database, and in the sink with the same columns. Their values must look alike in JSON.
    fn both_sides(&self, table: &str) -> [Vec<Value>; 2] {
        let expected = rows::sorted(self.database.rows(&format!("SELECT * FROM \"{}\"", table.replace('"', "\"\""))));
        let mut found = json_lines(&self.run("read", &["--sink", "lake", "--table", table]).stdout);
        if let Some(first) = expected.first().and_then(Value::as_object) {
            let project = |row: &Value| first.keys().map(|name| (name.clone(), row[name].clone())).collect();
            found = found.iter().map(project).collect();
        }
        [expected, rows::sorted(found)]
    }

    #[track_caller]
    fn assert_equal(&self, table: &str) {
        let [expected, found] = self.both_sides(table);
        rows::assert_same(found, &expected, &format!("the sink's `{table}`"));
    }

    #[track_caller]
    fn wait_until_equal(&self, job: &mut Running, table: &str) {
        job.wait_until(&format!("`{table}` to equal the database"), || {
            let [expected, found] = self.both_sides(table);
            expected == found
        });
    }
}
