//! What can go wrong, and whether it is worth another try.

use std::{fmt, io};

use anabranch_client_thrift::{self as thrift, ApplicationErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) kind: Kind,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Outage,
    Refused,
    NoSuchObject,
    NoSuchCall,
}

impl Error {
    pub(crate) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn context(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Whether a later try may succeed. Any other error needs a person.
    pub fn is_outage(&self) -> bool {
        // A missing object was there a moment ago and has been dropped. The next attempt creates it again.
        matches!(self.kind, Kind::Outage | Kind::NoSuchObject)
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        use io::ErrorKind::*;
        match cause.kind() {
            InvalidData => Self::new(Kind::Refused, cause.to_string()),
            WouldBlock | TimedOut => Self::new(Kind::Outage, "no answer in time"),
            UnexpectedEof | ConnectionReset | BrokenPipe => Self::new(Kind::Outage, "the connection was closed"),
            _ => Self::new(Kind::Outage, cause.to_string()),
        }
    }
}

impl From<thrift::Error> for Error {
    fn from(cause: thrift::Error) -> Self {
        let refused = |message: &str| Self::new(Kind::Refused, message);
        match cause {
            thrift::Error::Io(cause) => cause.into(),
            thrift::Error::Kerberos(cause) => cause.into(),
            thrift::Error::Malformed(cause) => refused(&format!(
                "the reply is not a metastore's ({cause}); TLS and framed or compact Thrift are not supported"
            )),
            thrift::Error::LoginRequired => refused("it requires Kerberos; set `hive.metastore.kerberos.principal`"),
            thrift::Error::LoginRefused(why) => {
                refused(&format!("the Kerberos ticket was refused: {why}; check the metastore's principal"))
            }
            thrift::Error::Application(cause) if cause.kind == ApplicationErrorKind::UnknownMethod => {
                Self::new(Kind::NoSuchCall, cause.message)
            }
            thrift::Error::Application(cause) => Self::new(Kind::Outage, cause.message),
            // A stack trace may follow the message.
            thrift::Error::Exception { message, .. } => {
                Self::new(Kind::Outage, message.split("\n\tat ").next().unwrap_or_default().replace('\n', " "))
            }
        }
    }
}

impl From<anabranch_client_kerberos::Error> for Error {
    fn from(cause: anabranch_client_kerberos::Error) -> Self {
        Self::new(if cause.is_outage() { Kind::Outage } else { Kind::Refused }, cause.to_string())
    }
}
