//! Finding the shared cluster, and running one for a single test.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use super::oracle::Oracle;
use crate::support::kerberos::{Kdc, REALM};
use crate::support::process::Running;
use crate::support::servers;

pub(crate) struct Cluster {
    name: String,
    zookeeper: String,
    version: &'static str,
    oracle: Mutex<Option<Oracle>>,
}

impl Cluster {
    /// Panics if it is not running.
    pub(crate) fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Mutex<Option<Arc<Cluster>>>> = LazyLock::new(Mutex::default);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let find = || Self {
            name: servers::instance(),
            zookeeper: servers::address("hbase"),
            version: "2.6",
            oracle: Mutex::default(),
        };
        shared.get_or_insert_with(|| Arc::new(find())).clone()
    }

    /// A cluster of HBase 2.6 or 1.4 with these settings. Dropping it stops it and deletes its data.
    #[track_caller]
    pub(crate) fn private(version: &'static str, settings: &[&str]) -> Arc<Self> {
        let name = format!("private-{:x}", fastrand::u64(..));
        let mut up = servers::script("hbase");
        up.args(["up", &name]).args(settings).env("HBASE_VERSION", version);
        let zookeeper = servers::call(up.env("SERVER_OWNER", std::process::id().to_string()));
        Arc::new(Self { name, zookeeper, version, oracle: Mutex::default() })
    }

    /// A private cluster of 2.6 in which HBase, ZooKeeper and the gateway all demand Kerberos.
    #[track_caller]
    pub(crate) fn secured(kdc: &Kdc, settings: &[&str]) -> Arc<Self> {
        let keytab = kdc.keytab(&["hbase/localhost", "zookeeper/127.0.0.1"]);
        let kerberos = format!("--kerberos={},{}", kdc.config().display(), keytab.display());
        Self::private("2.6", &[&[kerberos.as_str()], settings].concat())
    }

    /// Its `hbase-site.xml`.
    pub(crate) fn site(&self) -> PathBuf {
        self.folder().join("conf/hbase-site.xml")
    }

    /// What a secured master and region server have agreed on with the user, in SASL's words, sorted.
    pub(crate) fn protections_of(&self, user: &str) -> Vec<String> {
        let logs = ["master/log", "rs1/log"].map(|log| fs::read_to_string(self.folder().join(log)).unwrap()).concat();
        let logins = logs.lines().filter(|line| line.contains(&format!("Authenticated client: {user}@{REALM}")));
        let agreed: BTreeSet<_> = logins.filter_map(|line| Some(line.split_once("QoP is ")?.1.to_owned())).collect();
        agreed.into_iter().collect()
    }

    /// From the file `hbase.id`, which ends with it.
    pub(crate) fn id(&self) -> String {
        const UUID_LENGTH: usize = 36;
        let stored = fs::read(self.folder().join("data/hbase.id")).unwrap();
        String::from_utf8_lossy(&stored[stored.len() - UUID_LENGTH..]).into_owned()
    }

    pub(crate) fn zookeeper(&self) -> &str {
        &self.zookeeper
    }

    fn folder(&self) -> PathBuf {
        servers::call(servers::script("hbase").args(["folder", &self.name])).into()
    }

    /// The settings with which a sink uses native RPC, as entries of a YAML map in flow style.
    pub(crate) fn native(&self) -> String {
        format!("zookeeper.quorum: '{}'", self.zookeeper)
    }

    /// The same for a gateway such as `thrift` or `thrift-framed-compact`, which is started if need be.
    #[track_caller]
    pub(crate) fn gateway(&self, role: &str) -> String {
        let protocol = if role.contains("compact") { "compact" } else { "binary" };
        let address = self.start(role);
        let framed = role.contains("framed");
        format!("thrift.address: '{address}', thrift.framed: {framed}, thrift.protocol: {protocol}")
    }

    /// Starts a role unless it runs, and returns its address.
    #[track_caller]
    pub(crate) fn start(&self, role: &str) -> String {
        servers::call(servers::script("hbase").args(["start", &self.name, role]))
    }

    /// `kill -9`.
    #[track_caller]
    pub(crate) fn kill(&self, role: &str) {
        assert!(self.is_private(), "other tests need the shared cluster");
        servers::call(servers::script("hbase").args(["kill", &self.name, role]));
    }

    pub(super) fn ask(&self, table: &str, command: &str) -> Result<Vec<String>, String> {
        let mut oracle = self.oracle.lock().unwrap_or_else(PoisonError::into_inner);
        oracle
            .get_or_insert_with(|| Oracle::start(self.version, self.is_private().then_some(&self.name)))
            .ask(&format!("{} {table} {command}", self.zookeeper))
    }

    pub(super) fn is_private(&self) -> bool {
        self.name.starts_with("private-")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.is_private() {
            // A failure here is not the test's, and the cluster ends with this process in any case.
            Running::spawn(servers::script("hbase").args(["down", &self.name])).wait();
        }
    }
}
