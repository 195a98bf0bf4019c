//! Child processes with captured output and bounded waits.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

pub(crate) use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use super::wait;

/// Runs the command to its end, within [`wait::LIMIT`].
#[track_caller]
pub(crate) fn run(command: &mut Command) -> Finished {
    Running::spawn(command).wait()
}

#[derive(Debug)]
pub(crate) struct Finished {
    /// `None` if a signal ended the process.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    /// The `memory-limit` that a refusal asks for.
    #[track_caller]
    pub(crate) fn needed_megabytes(&self) -> u64 {
        let hint = self.stderr.split("set `memory-limit` to ").nth(1);
        hint.and_then(|rest| rest.split("mb").next()?.parse().ok()).expect(&self.stderr)
    }

    #[track_caller]
    pub(crate) fn assert_success(self) -> Self {
        self.assert_code(0)
    }

    #[track_caller]
    pub(crate) fn assert_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "wrong exit code; stderr:\n{}", self.stderr);
        self
    }
}

/// A process in the background. Dropping it kills the process.
pub(crate) struct Running {
    child: Child,
    description: String,
    // Files rather than pipes: a process never blocks on them, and they can be read at any time.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    #[track_caller]
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let description = format!("{command:?}");
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().expect("the file for stdout"))
            .stderr(stderr.reopen().expect("the file for stderr"))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Self { child, description, stdout, stderr }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// What the process has logged so far.
    pub(crate) fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Waits until stderr holds `text`.
    #[track_caller]
    pub(crate) fn wait_for_log(&mut self, text: &str) {
        self.wait_for(&format!("{text:?} in the log"), |process| process.stderr().contains(text));
    }

    /// Waits for the condition. Panics with the log if the process ends first, or after [`wait::LIMIT`].
    #[track_caller]
    pub(crate) fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        self.wait_for(what, |_| condition());
    }

    /// Does nothing if the process has ended.
    pub(crate) fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("a signal to our own child");
        }
    }

    /// Sends the signal, such as `Signal::TERM`, `INT` or `KILL`, and waits for the end.
    #[track_caller]
    pub(crate) fn stop(mut self, signal: Signal) -> Finished {
        self.signal(signal);
        self.wait()
    }

    #[track_caller]
    pub(crate) fn wait(self) -> Finished {
        self.wait_within(wait::LIMIT)
    }

    #[track_caller]
    pub(crate) fn wait_within(mut self, limit: Duration) -> Finished {
        let Some(status) = wait::poll(limit, || self.status()) else {
            panic!("{} did not end within {limit:?}; stderr:\n{}", self.description, self.stderr());
        };
        Finished { code: status.code(), stdout: text_of(&self.stdout), stderr: self.stderr() }
    }

    /// As [`Self::wait_until`], for a condition that looks at the process.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let outcome = wait::poll(wait::LIMIT, || {
            // In this order, the process's last act still counts.
            let status = self.status();
            if condition(self) { Some(Ok(())) } else { status.map(Err) }
        });
        match outcome {
            Some(Ok(())) => {}
            Some(Err(status)) => panic!("the process ended ({status}) before {what}; stderr:\n{}", self.stderr()),
            None => panic!("waited {:?} for {what}; stderr:\n{}", wait::LIMIT, self.stderr()),
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the status of our own child")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).expect("captured output")).into_owned()
}

/// The peak resident memory of a command, in megabytes, without what the allocator merely keeps for reuse.
pub(crate) fn peak_megabytes(command: &mut Command) -> u64 {
    let (finished, peak) = run_with_peak(command);
    finished.assert_success();
    peak
}

/// As [`peak_megabytes`], for a command that may fail.
pub(crate) fn run_with_peak(command: &mut Command) -> (Finished, u64) {
    let mut job = Running::spawn(command.env("MIMALLOC_PURGE_DELAY", "0"));
    let mut peak = 0;
    let status = format!("/proc/{}/status", job.id());
    wait::until("the command to end", || {
        // Until it bears its own name, the process may still show this one's memory.
        let text = fs::read_to_string(&status).ok().filter(|text| text.starts_with("Name:\tanabranch\n"));
        let text = text.unwrap_or_default();
        let kilobytes = text.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        peak = peak.max(kilobytes.unwrap_or(0) / 1024);
        !job.is_running()
    });
    assert!(peak > 0, "the memory was never read");
    (job.wait(), peak)
}
