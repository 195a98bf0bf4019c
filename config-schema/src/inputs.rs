//! What a config is read from, and what it is read for.

use std::{collections::BTreeMap, path::PathBuf};

use crate::Severity;

/// Everything that a config is made from. No other state of the process affects it.
#[derive(Debug, Clone, Copy)]
pub struct Inputs<'a, 'v> {
    /// The config files. A later one overrides an earlier one.
    pub files: &'a [PathBuf],
    pub profile: Option<&'a str>,
    /// The environment.
    pub variables: &'v BTreeMap<String, String>,
    /// Each is `PATH=VALUE`.
    pub sets: &'a [String],
    pub purpose: Purpose,
}

/// What the config is read for. It changes only how much unresolved references and date macros matter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Offline validation, which needs no secret.
    Check,
    /// Connecting, which needs secrets but does not know how the job will be run.
    Connect,
    BoundedRun,
    /// A run without an end, in which date macros would go stale.
    EndlessRun,
}

impl Purpose {
    /// How much it matters that the job can only be run with `--once`.
    pub fn needing_once(self) -> Option<Severity> {
        match self {
            Self::Check | Self::Connect => Some(Severity::Notice),
            Self::BoundedRun => None,
            Self::EndlessRun => Some(Severity::Error),
        }
    }
}
