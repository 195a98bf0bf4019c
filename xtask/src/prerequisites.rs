//! The system packages that the tasks cannot fetch for themselves.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

/// Names every missing package, and fails if there is one.
pub(crate) fn check() -> Result<()> {
    let missing =
        crate::process::stdout(Command::new(crate::root().join("xtask/missing-packages.sh")).stdin(Stdio::null()))?;
    let missing: Vec<_> = missing.lines().collect();
    let has_micromamba = Command::new("micromamba").arg("--version").output().is_ok();
    if !has_micromamba {
        eprintln!("missing: micromamba, which Debian does not package; see https://mamba.readthedocs.io");
    }
    ensure!(
        missing.is_empty(),
        "system packages are missing. On Debian or Ubuntu: sudo apt-get install {}",
        missing.join(" ")
    );
    ensure!(has_micromamba, "micromamba is needed to fetch the S3 server");
    Ok(())
}
