//! One error type, with one kind for each way in which the engine reacts.

use std::{fmt, io};

use crate::RecordId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How the engine reacts to an [`Error`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// May pass by itself. The engine reopens the connector and tries again.
    Unavailable,
    /// This record cannot be applied. The engine sets it aside, or commits what came before it and stops.
    BadRecord(RecordId),
    /// The table cannot go past this record, whatever `on-bad-record` says. The engine commits what came before it.
    Blocked(RecordId),
    /// Needs a person.
    Failed,
}

/// What went wrong, where, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    /// The refused row's index in the batch that a writer was just given.
    row: Option<usize>,
    /// The record leaves values out, and the sink has no row to take them from.
    awaits_whole_row: bool,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, row: None, awaits_whole_row: false }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// The message gives the column and the cause. The engine adds the place, in the source's words.
    pub fn bad_record(record: RecordId, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadRecord(record), message)
    }

    /// As [`Self::bad_record`], for a change that later records would share.
    pub fn blocked(record: RecordId, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Blocked(record), message)
    }

    #[doc(hidden)]
    pub fn at_row(self, row: usize) -> Self {
        Self { row: Some(row), ..self }
    }

    /// Makes the refusal of a row one of a record that the writer has accepted earlier.
    #[doc(hidden)]
    pub fn without_row(self) -> Self {
        Self { row: None, ..self }
    }

    pub fn row(&self) -> Option<usize> {
        self.row
    }

    pub(crate) fn awaiting_whole_row(self) -> Self {
        Self { awaits_whole_row: true, ..self }
    }

    pub fn awaits_whole_row(&self) -> bool {
        self.awaits_whole_row
    }

    /// The record that is bad, or that blocks.
    pub fn record(&self) -> Option<&RecordId> {
        match &self.kind {
            ErrorKind::BadRecord(record) | ErrorKind::Blocked(record) => Some(record),
            _ => None,
        }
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

/// The first value of a column that a conversion would change.
#[derive(Debug)]
pub struct Misfit {
    pub row: usize,
    pub cause: String,
}

impl From<arrow_schema::ArrowError> for Misfit {
    fn from(cause: arrow_schema::ArrowError) -> Self {
        Self { row: 0, cause: cause.to_string() }
    }
}
