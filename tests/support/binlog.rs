//! The real Canal and Maxwell, each following a database of its own into a topic.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{
    databases::{self, MySql},
    kafka::{self, Topic},
    servers,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Program {
    Canal,
    Maxwell,
}

impl Program {
    fn script(self) -> &'static str {
        if self == Self::Canal { "canal" } else { "maxwell" }
    }
}

pub(crate) struct Follower {
    pub(crate) database: MySql,
    program: Program,
    topic: Topic,
    /// An XA statement names no database, so it would reach the followers of other tests.
    _permit: MutexGuard<'static, ()>,
}

impl Follower {
    /// Follows a new, empty database.
    pub(crate) fn start(program: Program) -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        let _permit = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let follower = Self { database: MySql::create_in_8_0(), program, topic: Topic::create("binlog", 1), _permit };
        follower.launch();
        follower
    }

    fn launch(&self) {
        let name = self.database.name();
        let topic = self.topic.name();
        let filter = format!("{name}\\..*");
        let dead_letters = format!("--dead_letter_topic={topic}");
        let status = self.database.execute("SHOW MASTER STATUS");
        let mut arguments = vec![self.database.port(), kafka::address(), topic];
        match self.program {
            Program::Canal => arguments.extend([&*filter].into_iter().chain(status.split_whitespace())),
            Program::Maxwell => arguments.extend([name, "--output_ddl=true", &dead_letters]),
        }
        databases::start(self.program.script(), &arguments);
    }

    /// Canal goes on from the present end of the binlog, and reads the tables' definitions from the server.
    pub(crate) fn restart(&self) {
        self.stop();
        self.launch();
    }

    fn stop(&self) {
        servers::call(servers::script(self.program.script()).args(["down", &databases::instance()]));
    }

    /// The entries of a job's `source`.
    pub(crate) fn source(&self) -> String {
        let topic = self.topic.name();
        let format = self.program.script();
        let broker = kafka::address();
        format!(
            "type: kafka, topic: {topic}, format: {format}-json, properties.bootstrap.servers: '{broker}', \
             scan.topic-partition-discovery.interval: 200ms"
        )
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.stop();
    }
}
