//! Problems tied to their place, with secrets masked.

mod code;
mod document;
pub mod render;
mod report;
mod secrets;

use std::fmt;

pub use self::{
    code::Code,
    secrets::{Secrets, may_be_secret},
};
pub(crate) use self::{
    document::{Document, Span},
    report::{Finding, Report},
    secrets::{MASK, MAX_PARTS, embedded_secrets, is_secret_name},
};

/// How much a problem matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Worth knowing, and never a failure.
    Notice,
    /// Fails only a strict validation.
    Warning,
    /// The job cannot run.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Notice => "notice",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// The layer, and the place in it, that a value or a problem comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Default,
    Preset(String),
    File { path: String, line: usize, profile: Option<String> },
    Variable(String),
    Set,
}

impl Origin {
    /// The layer's stable name.
    pub fn layer(&self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Preset(_) => "preset",
            Self::File { profile: None, .. } => "file",
            Self::File { .. } => "profile",
            Self::Variable(_) => "variable",
            Self::Set => "set",
        }
    }

    /// The file and the line, if the layer is a file.
    pub fn place(&self) -> Option<(&str, usize)> {
        if let Self::File { path, line, .. } = self { Some((path, *line)) } else { None }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Preset(name) => write!(f, "preset {name}"),
            Self::File { path, line, profile: None, .. } => write!(f, "{path}:{line}"),
            Self::File { path, line, profile: Some(name), .. } => write!(f, "{path}:{line}, profile {name}"),
            Self::Variable(name) => write!(f, "variable {name}"),
            Self::Set => f.write_str("--set"),
        }
    }
}

/// One problem, safe to print.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub code: Code,
    /// The flat key from the top of the config. Empty if the problem has none.
    pub key: String,
    pub message: String,
    /// What is allowed, or what was probably meant.
    pub help: Option<String>,
    pub origin: Origin,
    column: usize,
    excerpt: Option<Excerpt>,
}

impl Diagnostic {
    /// The file, the line and the column, if the layer is a file. A column counts characters, from 1.
    pub fn place(&self) -> Option<(&str, usize, usize)> {
        self.origin.place().map(|(path, line)| (path, line, self.column))
    }
}

/// The line in error, in three parts.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Excerpt {
    before: String,
    marked: String,
    after: String,
}
