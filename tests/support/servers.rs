//! The way to the scripts in `xtask/servers`, which know what is installed and what runs.

use std::env;
use std::process::Command;
use std::time::Duration;

use super::process::Running;
use super::project_path;

/// The scripts bound their own waits; one of them is for a turn at a lock, of up to 30 minutes.
const SCRIPT_LIMIT: Duration = Duration::from_secs(45 * 60);

pub(super) fn script(name: &str) -> Command {
    Command::new(project_path(&format!("xtask/servers/{name}.sh")))
}

/// What the script prints. If it fails, the test fails with the script's message.
#[track_caller]
pub(super) fn call(script: &mut Command) -> String {
    let finished = Running::spawn(script).wait_within(SCRIPT_LIMIT);
    assert!(finished.code == Some(0), "{}", finished.stderr.trim_end());
    finished.stdout.trim_end().to_owned()
}

/// The address of the server that `cargo xtask test` or `cargo xtask servers up` started.
pub(super) fn address(server: &str) -> String {
    let instance = env::var("ANABRANCH_TEST_SERVERS").unwrap_or_else(|_| "shared".to_owned());
    call(script(server).args(["address", &instance]))
}
