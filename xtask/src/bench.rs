//! Starts the benchmarks, which are the Python programs in `xtask/bench`.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::Args;

use crate::{prerequisites, process, servers};

#[derive(Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// The benchmark and its options, which `cargo xtask bench --help` lists.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    prerequisites::check()?;
    process::run(servers::PYTHON.command().arg("install"))?;
    let programs = process::stdout(servers::PYTHON.command().arg("bin"))?;
    let mut python = Command::new(Path::new(&programs).join("python"));
    python.arg(crate::root().join("xtask/bench/main.py")).args(&options.arguments);
    python.env("PYTHONDONTWRITEBYTECODE", "1").env("ANABRANCH_CACHE", servers::cache()?);

    let needs_no_build = |argument: &String| ["--binary", "--help", "-h"].iter().any(|flag| argument.starts_with(flag));
    if !options.arguments.iter().any(needs_no_build) {
        python.arg("--binary").arg(build()?);
    }
    process::run(&mut python)
}

#[derive(Args)]
pub(crate) struct Binary {
    /// Runs this binary, and builds none.
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

impl Binary {
    pub(crate) fn path(&self) -> Result<PathBuf> {
        match &self.binary {
            Some(binary) => Ok(path::absolute(binary)?),
            None => build(),
        }
    }
}

/// Builds the binary with the profile that is shipped.
fn build() -> Result<PathBuf> {
    process::built_binary(process::cargo().args(["build", "--profile=dist", "--bin=anabranch", process::AS_JSON]))
}
