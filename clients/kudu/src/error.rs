//! What can go wrong, sorted by what a caller can do about it.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No server gave an answer in time. A later call may succeed.
    Unavailable,
    TableNotFound,
    TableExists,
    /// The tablet's range has been dropped since the table was opened.
    TabletGone,
    /// The table's columns have changed since it was opened.
    SchemaChanged,
    /// A scan's timestamp is older than the history that the table keeps.
    HistoryExpired,
    /// A write was refused, because a later [epoch](crate::WriterEpoch) has begun or may have begun.
    Fenced,
    /// Authentication or authorization failed.
    Denied,
    /// The request is wrong, or the server lacks a feature that it needs.
    Invalid,
    /// The peer's bytes are not Kudu's protocol.
    Protocol,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn denied(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub(crate) fn protocol(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Protocol, format!("the reply is not what a Kudu server sends: {what}"))
    }

    pub(crate) fn context(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// How one attempt at a call failed, which decides the next.
#[derive(Debug, Clone)]
pub(crate) enum Fault {
    /// The same server may answer after a pause.
    Busy(String),
    /// Another server may answer.
    Elsewhere(String),
    TokenExpired(String),
    Final(Error),
}

impl Fault {
    pub(crate) fn context(self, place: impl fmt::Display) -> Self {
        match self {
            Self::Busy(cause) => Self::Busy(format!("{place}: {cause}")),
            Self::Elsewhere(cause) => Self::Elsewhere(format!("{place}: {cause}")),
            Self::TokenExpired(cause) => Self::TokenExpired(format!("{place}: {cause}")),
            Self::Final(error) => Self::Final(error.context(place)),
        }
    }

    /// The error to report when no further attempt will be made.
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Busy(cause) | Self::Elsewhere(cause) | Self::TokenExpired(cause) => Error::unavailable(cause),
            Self::Final(error) => error,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if error.kind == ErrorKind::Unavailable { Self::Elsewhere(error.message) } else { Self::Final(error) }
    }
}

impl From<std::io::Error> for Fault {
    fn from(cause: std::io::Error) -> Self {
        Self::Elsewhere(match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => "the server closed the connection".into(),
            _ => cause.to_string(),
        })
    }
}

impl From<anabranch_client_kerberos::Error> for Fault {
    fn from(error: anabranch_client_kerberos::Error) -> Self {
        if error.is_outage() {
            Self::Elsewhere(error.to_string())
        } else {
            Self::Final(Error::denied(error.to_string()))
        }
    }
}

impl From<prost::DecodeError> for Fault {
    fn from(cause: prost::DecodeError) -> Self {
        Self::Final(Error::protocol(cause))
    }
}
