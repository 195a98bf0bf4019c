//! The shared cluster, or one for a single test.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::{Arc, OnceLock},
};

use rustix::process::{Pid, kill_process};
use serde_json::Value;

use super::Table;
use crate::support::{
    kerberos::Kdc,
    process::{Running, Signal},
    servers, wait,
};

#[derive(Clone)]
pub(crate) struct Cluster {
    masters: String,
    private: Option<Arc<Instance>>,
    /// What the script and the `kudu` tool need to get in.
    variables: Vec<(&'static str, String)>,
}

/// Dropping it stops the cluster and deletes its data.
struct Instance(String);

impl Drop for Instance {
    fn drop(&mut self) {
        Running::spawn(servers::script("kudu").args(["down", &self.0])).wait();
    }
}

struct Daemon {
    name: String,
    address: String,
    web_port: u16,
    pid: i32,
}

pub(super) fn unique_name() -> String {
    format!("t{:012x}", fastrand::u64(..1 << 48))
}

impl Cluster {
    /// One master and one tablet server. Panics if it is not running.
    pub(crate) fn shared() -> Self {
        static MASTERS: OnceLock<String> = OnceLock::new();
        Self { masters: MASTERS.get_or_init(|| servers::address("kudu")).clone(), private: None, variables: Vec::new() }
    }

    /// `size` masters and as many tablet servers, which get the flags.
    #[track_caller]
    pub(crate) fn private(size: usize, flags: &[&str]) -> Self {
        Self::start(size, flags, Vec::new())
    }

    /// One master and one tablet server, with the Kerberos principal `SERVICE/127.0.0.1`. `kudu.sh` explains the flags.
    #[track_caller]
    pub(crate) fn secured(kdc: &Kdc, service: &str, flags: &[&str]) -> Self {
        let principal = format!("{service}/127.0.0.1");
        let admin = format!("{service}-admin");
        let keytab = kdc.keytab(&[&principal, &admin]);
        let mut variables = kdc.variables_after_kinit(&keytab, &admin);
        variables.push(("KUDU_SERVICE", service.into()));
        let own = [
            format!("all:--keytab_file={}", keytab.display()),
            format!("all:--principal={principal}"),
            format!("all:--superuser_acl={admin}"),
            // So that `logins` still finds a connection that is idle.
            "all:--rpc_default_keepalive_time_ms=3600000".into(),
        ];
        Self::start(1, &[&own.each_ref().map(String::as_str), flags].concat(), variables)
    }

    #[track_caller]
    fn start(size: usize, flags: &[&str], variables: Vec<(&'static str, String)>) -> Self {
        let instance = Arc::new(Instance(format!("private-{}", unique_name())));
        let mut up = servers::script("kudu");
        up.args(["up", &instance.0, &size.to_string()]).args(flags).env("SERVER_OWNER", std::process::id().to_string());
        Self { masters: servers::call(up.envs(variables.clone())), private: Some(instance), variables }
    }

    pub(crate) fn masters(&self) -> &str {
        &self.masters
    }

    pub(crate) fn id(&self) -> String {
        self.tool("master", "list", &["--columns=cluster_id", "--format=csv"]).lines().next().unwrap().to_owned()
    }

    pub(super) fn is_shared(&self) -> bool {
        self.private.is_none()
    }

    /// A name that no other test uses. The table does not exist yet.
    pub(crate) fn new_table(&self) -> Table {
        self.table(&unique_name())
    }

    pub(crate) fn table(&self, name: &str) -> Table {
        Table::new(self.clone(), name)
    }

    /// `kudu GROUP ACTION MASTERS ARGUMENTS...`
    #[track_caller]
    pub(crate) fn tool(&self, group: &str, action: &str, arguments: &[&str]) -> String {
        self.run_tool(&[&[group, action, &self.masters], arguments].concat())
    }

    /// `kudu ARGUMENTS...`
    #[track_caller]
    pub(crate) fn run_tool(&self, arguments: &[&str]) -> String {
        servers::call(self.command().arg("cli").args(arguments))
    }

    /// Such as `master-1`.
    pub(crate) fn leading_master(&self) -> String {
        let listed = self.tool("master", "list", &["--columns=role,rpc-addresses", "--format=csv"]);
        self.daemon_at(listed.lines().find_map(|line| line.strip_prefix("LEADER,")).expect("a leading master"))
    }

    /// The tablet server that leads the table's first tablet.
    pub(crate) fn leader_of(&self, table: &Table) -> String {
        let leader = wait::poll(wait::LIMIT, || {
            let listed = self.tool("table", "list", &["--list_tablets", &format!("--tables={}", table.name())]);
            listed.lines().find_map(|line| Some(line.trim().strip_prefix("L ")?.split(' ').next_back()?.to_owned()))
        });
        self.daemon_at(&leader.expect("a leading replica"))
    }

    /// Where a daemon listens.
    pub(crate) fn address_of(&self, daemon: &str) -> String {
        self.daemon(daemon).address
    }

    /// Like `kill -9`. The data stays.
    pub(crate) fn kill(&self, daemon: &str) {
        self.script("kill", &[daemon]);
    }

    pub(crate) fn start_killed(&self) {
        self.script("start", &[]);
    }

    /// `Signal::STOP` or `Signal::CONT`.
    pub(crate) fn signal(&self, daemon: &str, signal: Signal) {
        kill_process(Pid::from_raw(self.daemon(daemon).pid).unwrap(), signal).expect("a signal to our own server");
    }

    pub(crate) fn set_flag(&self, daemon: &str, flag: &str, value: &str) {
        let address = self.daemon(daemon).address;
        let (role, _) = daemon.split_once('-').unwrap();
        self.run_tool(&[role, "set_flag", &address, flag, value, "--force"]);
    }

    /// How many calls of a method, such as `Scan`, a tablet server has answered.
    pub(crate) fn calls(&self, tserver: &str, method: &str) -> u64 {
        self.metric(tserver, &format!("handler_latency_kudu_tserver_TabletServerService_{method}"))
    }

    /// The sum over a daemon's tablets, or of a histogram's counts.
    pub(crate) fn metric(&self, daemon: &str, name: &str) -> u64 {
        let entities = self.page(daemon, &format!("/metrics?compact=1&metrics={name}"));
        let metrics = entities.as_array().unwrap().iter().flat_map(|entity| entity["metrics"].as_array().unwrap());
        let named = metrics.filter(|metric| metric["name"] == name);
        named.map(|metric| metric["total_count"].as_u64().or(metric["value"].as_u64()).unwrap()).sum()
    }

    /// The ways in which a daemon knows the user on open connections, and whether those are encrypted.
    pub(crate) fn logins(&self, daemon: &str, user: &str) -> Vec<String> {
        let page = self.page(daemon, "/rpcz");
        let connections = page["running"]["inbound_connections"].as_array().into_iter().flatten();
        let describe = |connection: &Value| {
            let encryption = if connection["transport_details"]["tls"].is_object() { ", encrypted" } else { "" };
            Some(format!("{}{encryption}", connection["remote_user_credentials"].as_str()?))
        };
        let logins = connections.filter_map(describe).filter(|login| login.contains(&format!("username='{user}'")));
        Vec::from_iter(logins.collect::<BTreeSet<_>>())
    }

    fn page(&self, daemon: &str, path: &str) -> Value {
        let mut socket = TcpStream::connect(("127.0.0.1", self.daemon(daemon).web_port)).unwrap();
        socket.set_read_timeout(Some(wait::LIMIT)).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    fn command(&self) -> Command {
        let mut command = servers::script("kudu");
        command.envs(self.variables.iter().cloned());
        command
    }

    fn script(&self, command: &str, arguments: &[&str]) -> String {
        let instance = self.private.as_ref().expect("a private cluster");
        servers::call(self.command().args([command, &instance.0]).args(arguments))
    }

    fn daemons(&self) -> Vec<Daemon> {
        let parse = |line: &str| {
            let [name, port, web_port, pid] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let web_port = web_port.parse().unwrap();
            let pid = pid.parse().unwrap();
            Daemon { name: name.into(), address: format!("127.0.0.1:{port}"), web_port, pid }
        };
        self.script("daemons", &[]).lines().map(parse).collect()
    }

    fn daemon(&self, name: &str) -> Daemon {
        self.daemons().into_iter().find(|daemon| daemon.name == name).expect("a daemon of that name")
    }

    fn daemon_at(&self, address: &str) -> String {
        self.daemons().into_iter().find(|daemon| daemon.address == address).expect("a daemon at that address").name
    }
}
