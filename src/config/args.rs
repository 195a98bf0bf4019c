//! The arguments of every command that takes a config.

use std::{
    collections::BTreeMap,
    env, io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anabranch_config_schema::{Diagnostic, Inputs, Purpose, render};
use clap::{Args, ValueHint};
use jiff::Timestamp;
use tracing::Level;

use super::{check::Checked, clock::Now};
use crate::{console, import};

/// A variable that is not Unicode counts as unset, rather than as some other text.
static VARIABLES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect()
});

#[derive(Debug, Clone, Args)]
pub(crate) struct ConfigArgs {
    /// Config files in YAML, TOML, JSON or .properties. A later file overrides an earlier one. The flags of Kudu's own
    /// job, such as --job.tableName orders, can take their place
    #[arg(value_name = "CONFIG", required_unless_present = "sets", value_hint = ValueHint::FilePath)]
    pub(crate) files: Vec<PathBuf>,

    /// Overrides one setting, such as sinks.lake.commit-interval=10s. Can be repeated
    #[arg(long = "set", value_name = "PATH=VALUE")]
    sets: Vec<String>,

    /// Lays the settings under profiles.NAME over the files
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,

    /// The time that date macros start from, such as 2025-03-01, to load a past period [default: the present]
    #[arg(long, value_name = "TIME")]
    now: Option<Now>,
}

impl ConfigArgs {
    /// Checks the config as `validate` does, and prints its diagnostics to stderr.
    pub(crate) fn checked(&self, purpose: Purpose) -> Checked {
        let checked = self.check(&self.files, purpose);
        let has_colour = console::wants_colour(&io::stderr()) && !console::is_json();
        let level = if checked.config.has_errors() { Level::ERROR } else { Level::WARN };
        console::eprint_masked(level, &render::human(&checked.config.diagnostics(), has_colour));
        checked
    }

    /// Checks `files`, which are some or all of the arguments' own, under the other layers.
    pub(crate) fn check(&self, files: &[PathBuf], purpose: Purpose) -> Checked {
        let inputs =
            Inputs { files, profile: self.profile.as_deref(), variables: &VARIABLES, sets: &self.sets, purpose };
        let mut checked = Checked::new(inputs, self.now.unwrap_or_else(|| Now::Instant(Timestamp::now())));
        checked.config.report_foreign_files(import::kind_of_job, "`anabranch import FILE...` prints its config");
        console::keep_secret(checked.config.secrets());
        checked
    }
}

/// What `validate` says of one file, where no variable is set.
pub(crate) fn diagnostics_of(file: &Path) -> Vec<Diagnostic> {
    static NONE: BTreeMap<String, String> = BTreeMap::new();
    let inputs = Inputs { files: &[file.into()], profile: None, variables: &NONE, sets: &[], purpose: Purpose::Check };
    Checked::new(inputs, Now::Instant(Timestamp::now())).config.diagnostics()
}
