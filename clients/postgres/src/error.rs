//! Failures, in the terms of a user.

use std::{fmt, io};

use anabranch_client_common::Address;

use crate::cursor::Cursor;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// It is displayed as a sentence that names the server and holds no secret.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    kind: Kind,
    message: String,
    code: Option<String>,
    hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Transient,
    Lasting,
    TooLarge { bytes: usize },
}

impl Error {
    /// Returns the SQLSTATE, if the server has sent the error.
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// Whether the same work may succeed later, on a new connection.
    pub fn is_transient(&self) -> bool {
        self.0.kind == Kind::Transient
    }

    /// Returns the size of a message that was over [`Config::max_message_bytes`](crate::Config::max_message_bytes).
    pub fn too_large_bytes(&self) -> Option<usize> {
        if let Kind::TooLarge { bytes } = self.0.kind { Some(bytes) } else { None }
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    fn new(kind: Kind, message: String) -> Self {
        Self(Box::new(Details { kind, message, code: None, hint: None }))
    }

    pub(crate) fn transient(message: String) -> Self {
        Self::new(Kind::Transient, message)
    }

    pub(crate) fn lasting(message: String) -> Self {
        Self::new(Kind::Lasting, message)
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub(crate) fn too_large(server: &Address, bytes: usize, limit: usize) -> Self {
        let message = format!("PostgreSQL at {server} sent a message of {bytes} bytes, over the limit of {limit}");
        Self::new(Kind::TooLarge { bytes }, message)
    }

    pub(crate) fn unexpected(server: &Address, tag: u8) -> Self {
        let tag = tag.escape_ascii();
        Self::lasting(format!("PostgreSQL at {server} sent a damaged or unexpected message of type `{tag}`"))
    }

    pub(crate) fn lost(server: &Address, cause: &io::Error) -> Self {
        Self::transient(match cause.kind() {
            io::ErrorKind::UnexpectedEof => format!("PostgreSQL at {server} closed the connection"),
            _ => format!("the connection to PostgreSQL at {server} broke: {cause}"),
        })
    }

    /// Reads the body of an `ErrorResponse`.
    pub(crate) fn from_server(server: &Address, body: &[u8]) -> Self {
        let field = |tag| {
            let mut cursor = Cursor(body);
            let text = std::iter::from_fn(|| cursor.terminated()).find_map(|field| field.strip_prefix(&[tag]))?;
            Some(String::from_utf8_lossy(text).replace(char::is_control, " "))
        };
        let (Some(code), Some(text)) = (field(b'C'), field(b'M')) else { return Self::unexpected(server, b'E') };
        let detail = field(b'D').map(|detail| format!(" ({})", detail.trim_end_matches('.'))).unwrap_or_default();
        let kind = if is_transient(&code) { Kind::Transient } else { Kind::Lasting };
        let message = format!("PostgreSQL at {server} answered: {text}{detail}");
        Self(Box::new(Details { kind, message, code: Some(code), hint: field(b'H') }))
    }
}

fn is_transient(code: &str) -> bool {
    match code {
        // A protocol violation, and a database that was dropped.
        "08P01" | "57P04" => false,
        // An object in use, such as a slot that a dying session still has, a lock timeout and an idle timeout.
        "55006" | "55P03" | "25P03" => true,
        // The classes of broken connections, conflicts, lacking resources, and shutdowns or cancelled statements.
        _ => matches!(code.get(..2), Some("08" | "40" | "53" | "57")),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
