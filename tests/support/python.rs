//! The pinned Python environment.

use std::path::{Path, PathBuf};

use super::servers;

/// The path of one of its programs, such as `check-jsonschema` or `python`.
#[track_caller]
pub(crate) fn tool(name: &str) -> PathBuf {
    let path = Path::new(&servers::call(servers::script("python").arg("bin"))).join(name);
    assert!(path.exists(), "no package in xtask/servers/requirements.txt provides {name}");
    path
}
