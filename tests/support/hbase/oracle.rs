//! `Oracle.java`, kept running, since a JVM takes seconds to start.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::support::{servers, wait};

/// It ends when its input does, so also with this process.
pub(super) struct Oracle {
    process: Child,
    lines: Receiver<String>,
}

impl Oracle {
    /// `cluster` names one to log in to, if it is secured.
    pub(super) fn start(version: &str, cluster: Option<&str>) -> Self {
        let mut command = servers::script("hbase");
        command.arg("oracle").args(cluster).env("HBASE_VERSION", version).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.stderr(Stdio::null()).spawn().expect("HBase's Java client");
        let output = BufReader::new(process.stdout.take().expect("a pipe"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, lines }
    }

    /// The lines of the answer, or the Java exception.
    pub(super) fn ask(&mut self, command: &str) -> Result<Vec<String>, String> {
        writeln!(self.process.stdin.as_mut().expect("a pipe"), "{command}").map_err(|cause| cause.to_string())?;
        let mut answer = Vec::new();
        loop {
            let line = self.lines.recv_timeout(3 * wait::LIMIT).map_err(|cause| format!("no answer: {cause}"))?;
            match line.strip_prefix("error ") {
                Some(exception) => return Err(exception.to_owned()),
                None if line == "ok" => return Ok(answer),
                None => answer.push(line),
            }
        }
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        if self.process.kill().is_ok() {
            let _ = self.process.wait();
        }
    }
}
