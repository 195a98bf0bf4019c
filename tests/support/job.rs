//! The real binary, run on a config in a folder of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use super::json_lines;
use super::process::{self, Finished, Running};

/// The name of a job's config in its folder.
pub(crate) const CONFIG: &str = "job.yaml";

/// The path of the binary under test.
pub(crate) const ANABRANCH: &str = env!("CARGO_BIN_EXE_anabranch");

/// The binary under test, without any config layer from the developer's environment.
pub(crate) fn anabranch() -> Command {
    isolated(Path::new(ANABRANCH))
}

fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    let is_setting = |name: &[u8]| {
        ["ANABRANCH__", "AWS_", "AZURE_", "GOOGLE_", "HADOOP_"].iter().any(|start| name.starts_with(start.as_bytes()))
    };
    for (name, _) in env::vars_os().filter(|(name, _)| is_setting(name.as_encoded_bytes())) {
        command.env_remove(name);
    }
    command
}

/// A temporary folder with a config. Relative paths in the config start there.
pub(crate) struct Job {
    folder: TempDir,
    program: PathBuf,
    variables: Vec<(&'static str, String)>,
}

impl Job {
    pub(crate) fn new(config: &str) -> Self {
        Self::with_program(ANABRANCH.into(), config)
    }

    /// Its commands run `program`, which may have connectors of its own.
    pub(crate) fn with_program(program: PathBuf, config: &str) -> Self {
        let job = Self {
            folder: TempDir::with_prefix("anabranch-").expect("a temporary folder"),
            program,
            variables: Vec::new(),
        };
        job.write(CONFIG, config);
        job
    }

    /// Its later commands run `program`.
    pub(crate) fn set_program(&mut self, program: PathBuf) {
        self.program = program;
    }

    /// Its commands get these environment variables.
    pub(crate) fn with_variables(self, variables: Vec<(&'static str, String)>) -> Self {
        Self { variables, ..self }
    }

    pub(crate) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Creates or replaces a file in the folder, with the folders above it.
    pub(crate) fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().expect("a path inside the folder")).expect("a folder for the file");
        fs::write(&path, contents).unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }

    /// As [`Self::write`], for input that a running job must not see half written.
    pub(crate) fn write_at_once(&self, relative: &str, contents: impl AsRef<[u8]>) {
        let hidden = Path::new(relative).with_file_name(".new");
        self.write(hidden.to_str().expect("UTF-8"), contents);
        fs::rename(self.path(hidden), self.path(relative)).expect("a rename");
    }

    /// `anabranch SUBCOMMAND job.yaml ARGUMENTS...`, in the folder.
    pub(crate) fn command(&self, subcommand: &str, arguments: &[&str]) -> Command {
        let mut command = isolated(&self.program);
        command.current_dir(self.folder.path()).args(subcommand.split(' ')).arg(CONFIG).args(arguments);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Runs [`Self::command`] to its end.
    #[track_caller]
    pub(crate) fn run(&self, subcommand: &str, arguments: &[&str]) -> Finished {
        process::run(&mut self.command(subcommand, arguments))
    }

    /// `run --once`, whatever its outcome.
    #[track_caller]
    pub(crate) fn run_once(&self) -> Finished {
        self.run("run", &["--once"])
    }

    /// `run ARGUMENTS...` in the background.
    #[track_caller]
    pub(crate) fn spawn(&self, arguments: &[&str]) -> Running {
        Running::spawn(&mut self.command("run", arguments))
    }

    /// The rows that `read` prints, in its order.
    #[track_caller]
    pub(crate) fn read(&self, sink: &str, table: &str) -> Vec<Value> {
        json_lines(&self.run("read", &["--sink", sink, "--table", table]).assert_success().stdout)
    }
}
