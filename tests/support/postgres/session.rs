//! A connection that stays open between statements.

use std::{
    fs,
    io::Write,
    process::{Child, Command, Stdio},
};

use tempfile::NamedTempFile;

use crate::support::wait;

/// What `psql` prints once it has run all that was sent before.
const DONE: &str = "<done>\n";

/// A `psql` process. Dropping it rolls an open transaction back.
pub(crate) struct Session {
    psql: Child,
    output: NamedTempFile,
    bytes_read: usize,
}

impl Session {
    pub(super) fn open(mut psql: Command) -> Self {
        let output = NamedTempFile::new().expect("a temporary file");
        let stdout = output.reopen().expect("the file for the output");
        let stderr = stdout.try_clone().expect("the file for the output");
        let psql = psql.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn().expect("psql");
        Self { psql, output, bytes_read: 0 }
    }

    /// Runs the statements, such as `BEGIN; INSERT ...`, and returns what they print.
    #[track_caller]
    pub(crate) fn execute(&mut self, sql: &str) -> String {
        let input = self.psql.stdin.as_mut().expect("a pipe");
        write!(input, "{sql};\n\\echo {DONE}").expect("a session that is still open");
        let mut printed = String::new();
        wait::until("the session's statements", || {
            let has_ended = self.psql.try_wait().expect("the status of our own child").is_some();
            let all = fs::read(self.output.path()).expect("the output");
            printed = String::from_utf8_lossy(&all[self.bytes_read..]).into_owned();
            assert!(!has_ended, "{printed}");
            printed.ends_with(DONE)
        });
        self.bytes_read += printed.len();
        printed.trim_end_matches(DONE).trim_end().to_owned()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.psql.kill().is_ok() {
            let _ = self.psql.wait();
        }
    }
}
