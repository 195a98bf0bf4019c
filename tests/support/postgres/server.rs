//! The life and the configuration files of one PostgreSQL server.

use std::{
    env, fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::PathBuf,
    process::Command,
};

use crate::support::{databases, process::Running, servers};

pub(super) const SCRIPT_OF_18: &str = "postgres-18";

/// The script of the system's version, unless `ANABRANCH_TEST_POSTGRES` asks for 18.
pub(super) fn chosen_script() -> &'static str {
    match env::var("ANABRANCH_TEST_POSTGRES").unwrap_or_default().as_str() {
        "" => "postgres",
        "18" => SCRIPT_OF_18,
        other => panic!("ANABRANCH_TEST_POSTGRES is {other}, but can only be 18"),
    }
}

/// Dropping it stops the server and deletes its data.
pub(crate) struct Server {
    script: &'static str,
    name: String,
    address: String,
}

impl Server {
    pub(super) fn shared() -> Self {
        Self::start(chosen_script(), "up", databases::instance(), &[])
    }

    pub(super) fn private(script: &'static str, settings: &[&str]) -> Self {
        Self::start(script, "up", databases::unique_name(), settings)
    }

    pub(super) fn standby(&self) -> Self {
        self.assert_private();
        Self::start(self.script, "standby", databases::unique_name(), &[&self.name])
    }

    fn start(script: &'static str, command: &str, name: String, arguments: &[&str]) -> Self {
        let mut start = servers::script(script);
        start.args([command, &name]).args(arguments).env("SERVER_OWNER", std::process::id().to_string());
        Self { script, address: servers::call(&mut start), name }
    }

    pub(super) fn script(&self, command: &str) -> Command {
        let mut script = servers::script(self.script);
        script.args([command, &self.name]);
        script
    }

    pub(super) fn is_shared(&self) -> bool {
        self.name == databases::instance()
    }

    pub(crate) fn port(&self) -> u16 {
        databases::port(&self.address).parse().expect("a port")
    }

    /// Shuts it down. Panics if a reader of the log holds that up.
    pub(crate) fn stop(&self) {
        self.control("stop");
    }

    /// Ends it without a checkpoint, so that its slots fall back to their last saved positions.
    pub(crate) fn crash(&self) {
        self.control("crash");
    }

    /// Starts it again on the same port.
    pub(crate) fn resume(&self) {
        self.control("resume");
    }

    pub(crate) fn restart(&self) {
        self.stop();
        self.resume();
    }

    /// Adds lines to `postgresql.conf`, and restarts.
    pub(crate) fn configure(&self, settings: &[&str]) {
        let before = fs::read_to_string(self.path("postgresql.conf")).expect("the settings");
        self.write_file("postgresql.conf", format!("{before}{}\n", settings.join("\n")));
        self.restart();
    }

    /// Admits `postgres` as before and others only by these lines of `pg_hba.conf`, and restarts.
    pub(crate) fn admit(&self, lines: &[&str]) {
        let own = "host all,replication postgres 127.0.0.1/32 trust";
        self.write_file("pg_hba.conf", format!("{own}\n{}\n", lines.join("\n")));
        self.restart();
    }

    /// Puts a file into the data folder, where `ssl=on` looks for `server.crt` and `server.key`.
    pub(crate) fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        let owner = path.with_file_name("PG_VERSION").metadata().expect("the data folder").uid();
        fs::write(&path, contents).expect("a file in the data folder");
        // The server refuses a key that others can read.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("the file's mode");
        chown(&path, Some(owner), None).expect("the file's owner");
    }

    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(self.control("folder")).join(name)
    }

    fn control(&self, command: &str) -> String {
        self.assert_private();
        servers::call(&mut self.script(command))
    }

    fn assert_private(&self) {
        assert!(!self.is_shared(), "other tests use this server; take `Postgres::private`");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        Running::spawn(&mut self.script("down")).wait();
    }
}
