//! Finding the shared broker, and running one for a single test.

use std::sync::OnceLock;

use super::{Topic, unique_id};
use crate::support::process::Running;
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
        let name = format!("private-{}", unique_id());
        let owner = std::process::id().to_string();
        let address = servers::call(servers::script("kafka").args(["up", &name]).env("SERVER_OWNER", owner));
        Self { name, address }
    }

    /// As [`Topic::create`]. The topic lasts as long as the broker.
    pub(crate) fn create_topic(&self, name: &str, partitions: i32) -> Topic {
        Topic::create_on(&self.address, name, partitions, &[])
    }

    /// Shuts down, and keeps the data.
    #[track_caller]
    pub(crate) fn stop(&self) {
        servers::call(servers::script("kafka").args(["stop", &self.name]));
    }

    /// Comes back after [`Self::stop`], at the same address.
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
