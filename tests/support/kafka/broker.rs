//! Finding the shared broker, and running one for a single test.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::OnceLock;

use super::{Topic, unique_id};
use crate::support::process::Running;
use crate::support::proxy::Proxy;
use crate::support::servers;

/// The shared broker's `host:port`. Panics if none is running.
pub(crate) fn address() -> &'static str {
    static ADDRESS: OnceLock<String> = OnceLock::new();
    ADDRESS.get_or_init(|| servers::address("kafka"))
}

/// A broker for a test of outages. Dropping it stops it and deletes its data.
pub(crate) struct PrivateBroker {
    name: String,
    address: String,
}

impl PrivateBroker {
    #[track_caller]
    pub(crate) fn start() -> Self {
        Self::start_with(&[])
    }

    /// One that all clients reach through the proxy.
    #[track_caller]
    pub(crate) fn behind(proxy: &Proxy) -> Self {
        let mut broker = Self::start_with(&[&format!("advertised.listeners=PLAINTEXT://{}", proxy.address())]);
        proxy.forward_to(&broker.address);
        broker.address = proxy.address().to_string();
        broker
    }

    #[track_caller]
    fn start_with(settings: &[&str]) -> Self {
        Self::up(servers::script("kafka"), settings)
    }

    /// For a short test. `settings` are those of `kafka.sh up`, which can add listeners.
    #[track_caller]
    pub(crate) fn secured(settings: &[String], java_options: &str) -> Self {
        let mut script = servers::script("kafka");
        script.env("JDK_JAVA_OPTIONS", format!("-XX:TieredStopAtLevel=1 {java_options}"));
        Self::up(script, settings)
    }

    #[track_caller]
    fn up(mut script: Command, settings: &[impl AsRef<OsStr>]) -> Self {
        let name = format!("private-{}", unique_id());
        let owner = std::process::id().to_string();
        let address = servers::call(script.args(["up", &name]).args(settings).env("SERVER_OWNER", owner));
        Self { name, address }
    }

    /// The `host:port` of a listener that was added.
    #[track_caller]
    pub(crate) fn listener(&self, name: &str) -> String {
        servers::call(servers::script("kafka").args(["address", &self.name, name]))
    }

    #[track_caller]
    pub(crate) fn delete_scram_credential(&self, user: &str, mechanism: &str) {
        let deletion = ["--alter", "--entity-type", "users", "--entity-name", user, "--delete-config", mechanism];
        self.tool("ConfigCommand", &deletion);
    }

    /// Runs one of Kafka's own tools against this broker.
    #[track_caller]
    fn tool(&self, class: &str, arguments: &[&str]) {
        let mut tool = servers::script("kafka");
        tool.args(["tool", &format!("org.apache.kafka.tools.{class}")]).args(arguments);
        servers::call(tool.args(["--bootstrap-server", &self.address]));
    }

    /// As [`Topic::create`]. The topic lasts as long as the broker.
    pub(crate) fn create_topic(&self, name: &str, partitions: i32) -> Topic {
        self.create_topic_with(name, partitions, &[])
    }

    /// As [`Topic::create_with`].
    pub(crate) fn create_topic_with(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        Topic::create_on(&self.address, name, partitions, settings)
    }

    /// On a broker with an authorizer. From then on, clients may do nothing else with the topic.
    #[track_caller]
    pub(crate) fn allow_everyone(&self, topic: &Topic, operations: &[&str]) {
        let mut arguments = vec!["--add", "--allow-principal", "User:*", "--topic", topic.name()];
        arguments.extend(operations.iter().flat_map(|operation| ["--operation", operation]));
        self.tool("AclCommand", &arguments);
    }

    /// Shuts down, and keeps the data.
    #[track_caller]
    pub(crate) fn stop(&self) {
        servers::call(servers::script("kafka").args(["stop", &self.name]));
    }

    /// `kill -9`. The data stays.
    #[track_caller]
    pub(crate) fn kill(&self) {
        servers::call(servers::script("kafka").args(["kill", &self.name]));
    }

    /// Until its next start, it answers that the cluster has no broker. So it does for a moment at any stop and start.
    #[track_caller]
    pub(crate) fn unregister(&self) {
        self.tool("ClusterTool", &["unregister", "--id", "1"]);
    }

    /// Comes back after [`Self::stop`] or [`Self::kill`], at the same address.
    #[track_caller]
    pub(crate) fn start_again(&self) {
        servers::call(servers::script("kafka").args(["start", &self.name]));
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        // A failure here is not the test's, and the broker ends with this process in any case.
        Running::spawn(servers::script("kafka").args(["down", &self.name])).wait();
    }
}
