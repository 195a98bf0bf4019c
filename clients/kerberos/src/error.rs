//! What can go wrong, and whether it is worth another try.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) cause: Cause,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Outage,
    /// The cache is empty, or its ticket has expired.
    NoTicket,
    Other,
}

impl Error {
    pub(crate) fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    pub(crate) fn fatal(message: impl Into<String>) -> Self {
        Self::new(Cause::Other, message)
    }

    pub(crate) fn context(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Whether a later try may succeed, as when no KDC answers. Any other error needs a change of settings.
    pub fn is_outage(&self) -> bool {
        self.cause == Cause::Outage
    }
}
