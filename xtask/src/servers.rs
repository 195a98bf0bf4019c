//! The real servers that tests run against. Each is a script in `xtask/servers`.

use std::env;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::Subcommand;

use crate::{prerequisites, process};

/// Scripts that answer `install`, `up NAME`, `address NAME` and `down NAME`.
const SERVERS: &[Script] = &[KAFKA, Script("minio"), HBASE, KUDU, Script("registry")];
/// Scripts that answer `install`, for programs that a test starts itself.
const TOOLS: &[Script] = &[
    PYTHON,
    Script("azurite"),
    Script("canal"),
    Script("debezium"),
    Script("hdfs"),
    Script("maxwell"),
    Script("metastore"),
    Script("mysql"),
    Script("mysql-8.0"),
    Script("postgres-18"),
    Script("prometheus"),
    Script("spark"),
    Script("trino"),
];

pub(crate) const HBASE: Script = Script("hbase");
pub(crate) const KAFKA: Script = Script("kafka");
pub(crate) const KUDU: Script = Script("kudu");
pub(crate) const PYTHON: Script = Script("python");

/// The instance that `servers up` starts, and that tests use unless told another.
pub(crate) const SHARED: &str = "shared";

#[derive(Clone, Copy, Subcommand)]
pub(crate) enum Action {
    /// Fetches the servers and tools, and starts nothing.
    Install,
    /// Fetches what is missing, and starts each server that is not running.
    Up,
    /// Stops the servers and deletes their data. Downloads stay.
    Down,
}

pub(crate) fn run(action: Action) -> Result<()> {
    match action {
        Action::Install => install(),
        Action::Up => {
            install()?;
            SERVERS.iter().try_for_each(|server| {
                println!("{}: {}", server.0, process::stdout(server.command().args(["up", SHARED]))?);
                Ok(())
            })
        }
        Action::Down => SERVERS.iter().try_for_each(|server| server.down(SHARED)),
    }
}

pub(crate) fn install() -> Result<()> {
    prerequisites::check()?;
    SERVERS.iter().chain(TOOLS).try_for_each(|script| process::run(script.command().arg("install")))
}

/// Where downloads and servers' data are kept. `common.sh` follows the same rule.
pub(crate) fn cache() -> Result<PathBuf> {
    match env::var_os("ANABRANCH_CACHE").filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(path::absolute(folder)?),
        None => Ok(env::home_dir().context("set HOME or ANABRANCH_CACHE")?.join(".cache/anabranch")),
    }
}

/// Whether `servers up` has left every server running.
pub(crate) fn shared_are_up() -> bool {
    SERVERS.iter().all(|server| {
        process::run(server.command().args(["address", SHARED]).stdout(Stdio::null()).stderr(Stdio::null())).is_ok()
    })
}

/// Starts an instance of every server, all under one name.
pub(crate) fn start_all(name: &str) -> Result<Vec<Instance>> {
    SERVERS.iter().map(|server| server.start(name)).collect()
}

#[derive(Clone, Copy)]
pub(crate) struct Script(&'static str);

impl Script {
    pub(crate) fn command(self) -> Command {
        Command::new(crate::root().join(format!("xtask/servers/{}.sh", self.0)))
    }

    /// Starts an instance that ends with this process, however that ends.
    pub(crate) fn start(self, name: &str) -> Result<Instance> {
        let owner = std::process::id().to_string();
        let address = process::stdout(self.command().args(["up", name]).env("SERVER_OWNER", owner))?;
        eprintln!("Started {} on {address}", self.0);
        Ok(Instance { server: self, name: name.to_owned() })
    }

    fn down(self, name: &str) -> Result<()> {
        process::run(self.command().args(["down", name]))
    }
}

/// A running server. Dropping it stops the server and deletes its data.
pub(crate) struct Instance {
    server: Script,
    name: String,
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Err(error) = self.server.down(&self.name) {
            eprintln!("warning: {error:#}");
        }
    }
}
