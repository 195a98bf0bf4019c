//! What a connector reports about its settings, before it is tied to a file and a line.

use std::ops::Range;

use crate::{Code, Severity};

/// A broken rule, tied to the parameter that should change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    pub code: Code,
    /// The entry of the top-level `tables` that holds the key. `None` if the key is the connector's own.
    pub table: Option<String>,
    /// The parameter in its flat form. Empty for the section as a whole.
    pub key: String,
    pub message: String,
    /// The bytes of the value that are at fault, if not all are.
    pub within: Option<Range<usize>>,
    /// The way out, if the message does not tell it.
    pub help: Option<Box<str>>,
}

impl Problem {
    pub fn error(key: impl Into<String>, message: impl Into<String>) -> Self {
        let key = key.into();
        let message = message.into();
        Self { severity: Severity::Error, code: Code::BrokenRule, table: None, key, message, within: None, help: None }
    }

    pub fn warning(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(key, message) }
    }

    pub fn notice(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Notice, ..Self::error(key, message) }
    }

    /// Replaces the general code with a more telling one.
    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// Moves the problem to an entry of the top-level `tables`.
    pub fn in_table(self, table: &str) -> Self {
        Self { table: Some(table.to_owned()), ..self }
    }
}
