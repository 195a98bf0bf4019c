//! A bank's tables and its load, in each database.

use std::{fmt::Write, process::Command};

use fastrand::Rng;
use serde_json::Value;

use crate::{
    conformance::Columns,
    support::{mysql::MySql, postgres::Postgres, process, wait},
};

/// The load uses the keys from 1 to this. At first two in three have an account.
const LAST_KEY: u32 = 3000;
pub(super) const FIRST_ACCOUNTS: usize = 2000;

/// With the columns that tests add. The load leaves `label` alone, and the account 0.
pub(super) const ACCOUNTS: Columns<'_> = &[
    ("aid", "int"),
    ("bid", "int"),
    ("abalance", "int"),
    ("filler", "string"),
    ("story", "string"),
    ("label", "string"),
    ("title", "string"),
    ("tier", "int"),
];
/// Each of its rows is written once, so no later change can make up for a lost one.
const HISTORY: Columns<'_> = &[
    ("id", "bigint"),
    ("tid", "int"),
    ("bid", "int"),
    ("aid", "int"),
    ("delta", "int"),
    ("mtime", "string"),
    ("filler", "string"),
];

/// A database on a server of its own.
pub(crate) trait Bank: Sync {
    /// The names and columns of its tables. The first has the accounts.
    const TABLES: &[(&str, Columns<'_>)];

    /// Without tables.
    fn start() -> Self;

    fn create_tables(&self);

    fn port(&self) -> u16;

    /// The settings of a source that reaches it on this port, as entries of a YAML map in flow style.
    fn source_on(&self, port: u16) -> String;

    fn run_sql(&self, sql: &str);

    /// By its own client.
    fn rows_of(&self, table: &str) -> Vec<Value>;

    /// A command that runs some twenty transactions.
    fn load(&self, seed: u64) -> Command;

    /// Shuts the server down, and starts it again.
    fn stop_and_start(&self);

    fn crash_and_start(&self);

    /// Has the server end the connection on which its log is read, if there is one.
    fn end_replication(&self);
}

impl Bank for Postgres {
    const TABLES: &[(&str, Columns<'_>)] = &[
        ("pgbench_accounts", ACCOUNTS),
        ("pgbench_history", HISTORY),
        ("pgbench_tellers", &[("tid", "int"), ("bid", "int"), ("tbalance", "int"), ("filler", "string")]),
        ("pgbench_branches", &[("bid", "int"), ("bbalance", "int"), ("filler", "string")]),
    ];

    fn start() -> Self {
        Self::private(&[])
    }

    /// A value of over 2 KB that is not compressed goes into TOAST. The history's time becomes text, which the
    /// helpers of all three sinks read alike.
    fn create_tables(&self) {
        self.run("pgbench", &["--initialize", "--quiet"]);
        self.execute(&format!(
            "DELETE FROM pgbench_accounts WHERE aid > {LAST_KEY} OR aid % 3 = 0;
             ALTER TABLE pgbench_accounts ADD story text, ALTER story SET STORAGE EXTERNAL, ADD label text;
             UPDATE pgbench_accounts SET label = 'größe ' || aid, story = CASE WHEN aid % 4 = 0 THEN repeat(md5(aid::text), 70) END;
             INSERT INTO pgbench_accounts (aid, abalance) VALUES (0, 0);
             ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY, ALTER mtime TYPE text"
        ));
        self.execute("VACUUM FULL ANALYZE pgbench_accounts");
    }

    fn port(&self) -> u16 {
        self.server().port()
    }

    fn source_on(&self, port: u16) -> String {
        let mut source = self.source();
        source["port"] = port.into();
        source.to_string().trim_matches(['{', '}']).to_owned()
    }

    fn run_sql(&self, sql: &str) {
        self.execute(sql);
    }

    fn rows_of(&self, table: &str) -> Vec<Value> {
        self.rows(&format!("SELECT * FROM {table}"))
    }

    fn load(&self, seed: u64) -> Command {
        let seed = format!("--random-seed={seed}");
        self.command("pgbench", &["--no-vacuum", "-c2", "-t10", &seed, "-btpcb-like@1", "-faccounts.sql@2"])
    }

    fn stop_and_start(&self) {
        self.server().restart();
    }

    fn crash_and_start(&self) {
        self.server().crash();
        self.server().resume();
    }

    fn end_replication(&self) {
        self.execute("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots");
    }
}

impl Bank for MySql {
    const TABLES: &[(&str, Columns<'_>)] = &[("accounts", ACCOUNTS), ("history", HISTORY)];

    fn start() -> Self {
        Self::private(&[])
    }

    fn create_tables(&self) {
        self.execute(&format!(
            "CREATE TABLE accounts (aid int PRIMARY KEY, abalance int, story text, label varchar(20) CHARACTER SET latin1);
             CREATE TABLE history (id bigint AUTO_INCREMENT PRIMARY KEY, aid int, delta int);
             SET cte_max_recursion_depth = {LAST_KEY};
             INSERT INTO accounts WITH RECURSIVE ids (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < {LAST_KEY})
               SELECT n, 0, IF(n % 4 = 0, REPEAT(HEX(n), 70), NULL), CONCAT('größe ', n) FROM ids WHERE n % 3 <> 0;
             INSERT INTO accounts (aid, abalance) VALUES (0, 0);
             ANALYZE TABLE accounts"
        ));
    }

    fn port(&self) -> u16 {
        self.port().parse().unwrap()
    }

    fn source_on(&self, port: u16) -> String {
        self.source().replace(&format!("port: {}", self.port()), &format!("port: {port}"))
    }

    fn run_sql(&self, sql: &str) {
        self.execute(sql);
    }

    fn rows_of(&self, table: &str) -> Vec<Value> {
        let columns = self.execute(&format!("SHOW COLUMNS FROM {table}"));
        self.rows(table, &columns.lines().flat_map(|line| line.split('\t').next()).collect::<Vec<_>>())
    }

    fn load(&self, seed: u64) -> Command {
        let mut random = Rng::with_seed(seed);
        let mut sql = String::new();
        for _ in 0..20 {
            let [aid, other] = [(); 2].map(|()| random.u32(1..=LAST_KEY));
            let delta = random.i32(-5000..5000);
            let change = match random.u32(..10) {
                0..4 => {
                    format!("UPDATE accounts SET abalance = abalance + {delta} WHERE aid BETWEEN {aid} AND {aid} + 2")
                }
                4 => format!("DELETE FROM accounts WHERE aid = {aid}"),
                5 => format!("INSERT IGNORE INTO accounts (aid, abalance, story) VALUES ({aid}, 0, '谢谢 {other}')"),
                6 => format!("REPLACE INTO accounts (aid, abalance) VALUES ({aid}, {delta})"),
                _ => format!("UPDATE IGNORE accounts SET aid = {other} WHERE aid = {aid}"),
            };
            let end = if random.u32(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
            write!(sql, "BEGIN; {change}; INSERT INTO history (aid, delta) VALUES ({aid}, {delta}); {end};").unwrap();
        }
        let mut client = self.client();
        client.arg(format!("--execute={sql}"));
        client
    }

    fn stop_and_start(&self) {
        self.execute("SHUTDOWN");
        wait::until("MySQL to shut down", || process::run(self.client().arg("--execute=DO 0")).code != Some(0));
        self.restart();
    }

    fn crash_and_start(&self) {
        self.restart();
    }

    fn end_replication(&self) {
        for line in self.execute("SHOW PROCESSLIST").lines().filter(|line| line.contains("Binlog Dump")) {
            // The connection may have ended since.
            process::run(self.client().arg(format!("--execute=KILL {}", line.split('\t').next().unwrap())));
        }
    }
}
