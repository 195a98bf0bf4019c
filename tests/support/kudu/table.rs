//! One table, as the official client and the `kudu` tool see it. `KuduOracle.java` explains the words.

use super::{Cluster, oracle};
use crate::support::{process::Running, servers};

/// Dropping it deletes the table from the shared cluster.
pub(crate) struct Table {
    cluster: Cluster,
    name: String,
}

impl Table {
    pub(super) fn new(cluster: Cluster, name: &str) -> Self {
        Self { cluster, name: name.into() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Any command of the oracle.
    #[track_caller]
    pub(crate) fn oracle(&self, command: &str, arguments: &[&str]) -> Vec<String> {
        oracle::call(&[&[command, self.cluster.masters(), &self.name], arguments].concat())
    }

    /// Such as `id:int64:key v:string hash=2 range=0..100`.
    #[track_caller]
    pub(crate) fn create(&self, definition: &str) {
        self.oracle("create", &definition.split(' ').collect::<Vec<_>>());
    }

    /// Each such as `upsert id=1..9 v=x`.
    #[track_caller]
    pub(crate) fn write(&self, writes: &[&str]) {
        self.oracle("write", writes);
    }

    /// An action of `kudu table` and its arguments, such as `rename_column a b`.
    #[track_caller]
    pub(crate) fn alter(&self, action: &str) {
        let (action, arguments) = action.split_once(' ').unwrap_or((action, ""));
        let arguments: Vec<_> = [self.name.as_str()].into_iter().chain(arguments.split_whitespace()).collect();
        self.cluster.tool("table", action, &arguments);
    }

    pub(crate) fn id(&self) -> String {
        let listed = self.cluster.tool("table", "list", &["--columns=id,name"]);
        let mut tables = listed.lines().filter_map(|line| line.split_once('|'));
        tables.find(|(_, name)| name.trim() == self.name).expect(&listed).0.trim().to_owned()
    }

    pub(crate) fn tablet_ids(&self) -> Vec<String> {
        let listed = self.cluster.tool("table", "list", &["--list_tablets", &format!("--tables={}", self.name)]);
        listed.lines().filter_map(|line| Some(line.trim().strip_prefix("T ")?.to_owned())).collect()
    }

    /// Its id, and the address of its leader.
    pub(crate) fn first_tablet(&self) -> (String, String) {
        let listed = self.cluster.tool("table", "list", &["--list_tablets", &format!("--tables={}", self.name)]);
        let last_word = |kind| {
            let line = listed.lines().find_map(|line| line.trim().strip_prefix(kind));
            line.and_then(|line| line.split(' ').next_back()).expect(&listed).to_owned()
        };
        (last_word("T "), last_word("L "))
    }

    /// The leader of the first tablet, as if its disk had failed.
    pub(crate) fn lose_a_replica(&self) {
        let (tablet, server) = self.first_tablet();
        servers::call(servers::script("kudu").args(["cli", "remote_replica", "delete", &server, &tablet, "lost"]));
    }

    pub(crate) fn exists(&self) -> bool {
        self.cluster.tool("table", "list", &[]).lines().any(|name| name == self.name)
    }

    /// A sorted line for each row, such as `id=1 v="x"`.
    #[track_caller]
    pub(crate) fn dump(&self) -> Vec<String> {
        self.oracle("dump", &[]).iter().map(|row| row.replace('\t', " ")).collect()
    }

    /// A line for each column, range and setting. The owner comes last.
    #[track_caller]
    pub(crate) fn describe(&self) -> Vec<String> {
        self.oracle("describe", &[])
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if self.cluster.is_shared() {
            // It may never have been created.
            Running::spawn(servers::script("kudu").args([
                "cli",
                "table",
                "delete",
                self.cluster.masters(),
                &self.name,
            ]))
            .wait();
        }
    }
}
