//! A Kudu cluster of one master and one tablet server, and its `orders` table.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::process;
use crate::servers::{Instance, KUDU};

pub(super) const TABLE: &str = "orders";
const FLAGS: [&str; 3] = ["1", "--memory_limit_hard_bytes=4294967296", "--block_cache_capacity_mb=512"];
/// Linux counts CPU time in these.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) struct Cluster {
    instance: Instance,
    name: String,
}

impl Cluster {
    pub(super) fn start(role: &str) -> Result<Self> {
        let name = format!("bench-{}-{role}", std::process::id());
        Ok(Self { instance: KUDU.start_with(&name, &FLAGS)?, name })
    }

    pub(super) fn masters(&self) -> &str {
        self.instance.address()
    }

    pub(super) fn oracle(&self, command: &str, arguments: &[u64]) -> Result<()> {
        let mut oracle = KUDU.command();
        process::run(oracle.args(["oracle", command, self.masters(), TABLE]).args(arguments.iter().map(u64::to_string)))
    }

    /// `kudu table copy` from here.
    pub(super) fn copy_to(&self, sink: &Self) -> Command {
        let mut command = KUDU.command();
        command.args(["cli", "table", "copy", self.masters(), TABLE, sink.masters()]);
        command
    }

    /// Has the tablet server write its rows to disk, and waits until it is idle.
    pub(super) fn settle(&self) -> Result<()> {
        let [_, tserver] = &self.daemons()?[..] else { bail!("the cluster does not have two daemons") };
        for flag in ["flush_threshold_mb", "flush_threshold_secs"] {
            let address = format!("127.0.0.1:{}", tserver[1]);
            process::run(KUDU.command().args(["cli", "tserver", "set_flag", &address, flag, "1"]))?;
        }
        for _ in 0..600 {
            let before = self.cpu_s()?;
            thread::sleep(Duration::from_secs(2));
            if self.cpu_s()? - before < 0.1 {
                return Ok(());
            }
        }
        bail!("the tablet server does not come to rest")
    }

    /// The same for the same rows, however they are partitioned.
    pub(super) fn checksum(&self) -> Result<u128> {
        let mut ksck = KUDU.command();
        ksck.args(["cli", "cluster", "ksck", self.masters(), "--checksum_scan", "--sections=CHECKSUM_RESULTS"]);
        ksck.arg(format!("--tables={TABLE}"));
        // It exits with an error for the unsafe flags that a test cluster has.
        let output = ksck.stderr(Stdio::null()).output()?;
        let report = String::from_utf8(output.stdout)?;
        let sums = report.lines().filter_map(|line| line.split_once("Checksum: ")?.1.trim().parse::<u128>().ok());
        let total = sums.sum();
        ensure!(total != 0, "`kudu cluster ksck` gave no checksum:\n{report}");
        Ok(total)
    }

    /// Of both daemons, since their start.
    pub(super) fn cpu_s(&self) -> Result<f64> {
        let of = |daemon: &Vec<String>| -> Result<f64> {
            let stat = fs::read_to_string(format!("/proc/{}/stat", daemon[3]))?;
            let after_name = stat.rsplit_once(") ").context("a process's status")?.1;
            after_name.split(' ').skip(11).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / TICKS_PER_SECOND)).sum()
        };
        self.daemons()?.iter().map(of).sum()
    }

    /// Each one's name, port, web port and pid.
    fn daemons(&self) -> Result<Vec<Vec<String>>> {
        let listed = process::stdout(KUDU.command().args(["daemons", &self.name]))?;
        Ok(listed.lines().map(|line| line.split(' ').map(String::from).collect()).collect())
    }
}
