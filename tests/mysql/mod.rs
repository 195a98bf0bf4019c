//! The MySQL source, against real servers.

mod access;
mod binlog;
mod changes;
mod hidden;
mod rewrites;
mod snapshot;
mod types;

use std::ops::Deref;

use serde_json::Value;

use crate::support::{
    databases::{has_resynced, hinted_sql},
    job::{CONFIG, Job},
    json_lines,
    mysql::MySql,
    process::Running,
    rows,
};

/// Gives the numbers from 1 to 100,000 as the column `n` of `numbers`, to the query that follows.
const WITH_NUMBERS: &str = "WITH digits (d) AS (VALUES ROW(0), ROW(1), ROW(2), ROW(3), ROW(4), ROW(5), ROW(6), ROW(7), ROW(8), ROW(9)),
    numbers (n) AS (SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d FROM digits a, digits b, digits c, digits e, digits f)";

/// A job that mirrors a database into the Hudi sink `lake`. It has a server of its own, since a statement in any
/// database may call for a new snapshot.
struct Mirror {
    job: Job,
    database: MySql,
}

impl Deref for Mirror {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Mirror {
    /// For all tables of a new database, in which `sql` has been run.
    fn new(sql: &str) -> Self {
        Self::of(MySql::private(&[]), "'*': {}", sql)
    }

    /// `tables` are entries of a YAML map in flow style.
    fn of(database: MySql, tables: &str, sql: &str) -> Self {
        database.execute(sql);
        let mirror = Self { job: Job::new(""), database };
        mirror.set_tables(tables);
        mirror
    }

    fn set_tables(&self, tables: &str) {
        let sink = "type: hudi, path: './lake/${table}', commit-interval: 100ms";
        let source = self.database.source();
        let config =
            format!("state: ./state\nsource: {{{source}}}\ntables: {{{tables}}}\nsinks: {{lake: {{{sink}}}}}\n");
        self.write(CONFIG, config);
    }

    fn config(&self) -> String {
        std::fs::read_to_string(self.path(CONFIG)).unwrap()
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
        let columns = self.sql(&format!(
            "SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = '{table}'"
        ));
        let columns = Vec::from_iter(columns.lines());
        let expected = self.database.rows(table, &columns);
        let found = json_lines(&self.run("read", &["--sink", "lake", "--table", table]).stdout);
        let project = |row: &Value| columns.iter().map(|&name| (name, row[name].clone())).collect();
        [expected, found].map(|side| rows::sorted(side.iter().map(project).collect()))
    }

    #[track_caller]
    fn assert_equal(&self, table: &str) {
        let [expected, found] = self.both_sides(table);
        rows::assert_same(found, &expected, &format!("the sink's `{table}`"));
    }

    /// Syncs, and asserts that all the tables then equal the database, and which of them have needed a new snapshot.
    #[track_caller]
    fn assert_sync(&self, followed: &[&str], resynced: &[&str]) {
        let log = self.sync();
        for table in followed.iter().chain(resynced) {
            self.assert_equal(table);
            assert_eq!(has_resynced(&log, table), resynced.contains(table), "`{table}` in:\n{log}");
        }
    }

    #[track_caller]
    fn wait_until_equal(&self, job: &mut Running, table: &str) {
        job.wait_until(&format!("`{table}` to equal the database"), || {
            let [expected, found] = self.both_sides(table);
            expected == found
        });
    }
}

/// The statements for each of the tables, which stand in place of `$t`.
fn for_each(tables: &[&str], sql: &str) -> String {
    String::from_iter(tables.iter().map(|table| sql.replace("$t", table) + ";"))
}
