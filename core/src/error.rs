//! One error type, with one kind for each way in which the engine reacts.

use std::{fmt, io};

use crate::Split;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How the engine reacts to an [`Error`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// May pass by itself. The engine reopens the connector and tries again.
    Unavailable,
    /// This record cannot be applied. The engine commits what came before it, then stops.
    BadRecord(RecordId),
    /// Needs a person.
    Failed,
}

/// Names one record of a source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordId {
    pub split: Split,
    pub offset: u64,
}

/// What went wrong, where, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
}

impl Error {
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Unavailable, message: message.into(), hint: None }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Failed, message: message.into(), hint: None }
    }

    /// The message gives the column and the cause. The engine adds the place, in the source's words.
    pub fn bad_record(record: RecordId, message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::BadRecord(record), message: message.into(), hint: None }
    }

    /// A broken invariant of ours.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::failed(format!("internal error: {cause}")).with_hint("this is a bug in Anabranch; please report it")
    }

    /// An I/O failure while doing `action`, such as "cannot write /lake/orders".
    pub fn io(action: impl fmt::Display, cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        let message = format!("{action}: {cause}");
        match cause.kind() {
            NotFound | PermissionDenied | NotADirectory | IsADirectory | ReadOnlyFilesystem | AlreadyExists
            | InvalidFilename | InvalidInput | InvalidData | UnexpectedEof | Unsupported => Self::failed(message),
            _ => Self::unavailable(message),
        }
    }

    /// Adds the way out.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Puts the place in front of the message.
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn kind(&self) -> &ErrorKind {
        &self.kind
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n  hint: {hint}"))
    }
}

impl std::error::Error for Error {}

/// Arrow kernels fail only on arrays that break our own invariants.
impl From<arrow_schema::ArrowError> for Error {
    fn from(cause: arrow_schema::ArrowError) -> Self {
        Self::internal(cause)
    }
}
