//! Errors, sorted by what a caller can do about them.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// Routine in a live cluster, as when a region moves. A caller sees it once the retries have run out.
    Transient,
    /// The cluster cannot be reached, or the table is disabled. Not retried here.
    Down,
    NoTable,
    /// Sending the same again cannot succeed.
    Refused,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

/// The exceptions for which a retry cannot help, by their simple class names. Servers send a `do_not_retry` flag, but
/// it is not reliable.
const FINAL: &[&str] = &[
    "AccessDeniedException",
    "BadAuthException",
    "DoNotRetryIOException",
    "FailedSanityCheckException",
    "FatalConnectionException",
    "IllegalArgumentException",
    "NamespaceNotFoundException",
    "NoSuchColumnFamilyException",
    "QuotaExceededException",
    "RequestTooBigException",
    "RowTooBigException",
    "SpaceLimitingException",
    "TableExistsException",
    "UnsupportedCellCodecException",
    "WrongVersionException",
];

/// Parts of the names of the exceptions that tell of a master that is starting, stopping, busy or out of reach.
const MASTER_NOT_READY: &[&str] = &[
    "CallDropped",
    "CallQueueTooBig",
    "ConnectException",
    "ConnectionClos",
    "ConnectionLoss",
    "InterruptedIO",
    "NotRunning",
    "PleaseHold",
    "RetriesExhausted",
    "StoppedException",
    "Throttling",
    "Timeout",
    "TooBusy",
];

const MAX_CAUSE_CHARS: usize = 400;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub(crate) fn no_table(table: &impl fmt::Display) -> Self {
        Self::new(ErrorKind::NoTable, format!("the table `{table}` does not exist"))
    }

    pub(crate) fn disabled(table: &impl fmt::Display) -> Self {
        Self::new(ErrorKind::Down, format!("the table `{table}` is disabled"))
    }

    /// Classifies a Java exception from a server. `trace` starts with the class and its message.
    pub(crate) fn exception(class: &str, trace: &str) -> Self {
        let name = class.rsplit('.').next().unwrap_or(class);
        let mut text = trace;
        while let Some(rest) = text.strip_prefix(class) {
            text = rest.trim_start_matches([':', ' ']);
        }
        let kind = if FINAL.contains(&name) { ErrorKind::Refused } else { ErrorKind::Transient };
        Self::new(kind, format!("{name}: {}", shortened(text)))
    }

    /// Classifies an error from a Thrift gateway, which sends only the text of the exception that its own client got.
    pub(crate) fn relayed(trace: &str) -> Self {
        match FINAL.iter().filter_map(|name| trace.find(name)).min() {
            Some(start) => Self::refused(shortened(&trace[start..])),
            None => Self::transient(shortened(trace)),
        }
    }

    /// Reclassifies an error of `CreateTable`. The master may refuse a table with any class of exception, even a plain
    /// `IOException`, so only the exceptions of a master that is not ready stay transient.
    pub(crate) fn of_creation(self) -> Self {
        let is_refusal = self.kind == ErrorKind::Transient
            && self.is_exception("Exception")
            && !MASTER_NOT_READY.iter().any(|name| self.is_exception(name));
        if is_refusal { Self::refused(self.message) } else { self }
    }

    pub fn is_missing_namespace(&self) -> bool {
        self.is_exception("NamespaceNotFoundException")
    }

    pub(crate) fn is_exception(&self, name: &str) -> bool {
        self.message.contains(name)
    }

    pub(crate) fn context(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

fn shortened(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(MAX_CAUSE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_is_one_line_and_only_known_ones_are_final() {
        let class = "org.apache.hadoop.hbase.DoNotRetryIOException";
        let error = Error::exception(class, &format!("{class}: {class}: too large\n\tat Somewhere"));
        assert_eq!(error, Error::refused("DoNotRetryIOException: too large"));
        assert_eq!(Error::exception("a.RegionTooBusyException", "").kind, ErrorKind::Transient);
        let relayed = Error::relayed("Failed 1 action: a.b.NoSuchColumnFamilyException: no x\n\tat Somewhere");
        assert_eq!(relayed, Error::refused("NoSuchColumnFamilyException: no x"));
    }

    #[test]
    fn a_creation_is_tried_again_only_while_the_master_is_not_ready() {
        let kind = |class| Error::exception(class, "").of_creation().kind;
        assert_eq!(kind("java.io.IOException"), ErrorKind::Refused);
        assert_eq!(kind("a.PleaseHoldException"), ErrorKind::Transient);
        assert_eq!(Error::transient("HBase has no master").of_creation().kind, ErrorKind::Transient);
    }
}
