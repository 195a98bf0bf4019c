//! Why a call or a login has failed. Each client decides which of these are worth a retry, and words them for its server.

use std::io;

use thrift::{ApplicationError, TransportErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Error {
    /// The connection broke or timed out.
    Io(io::Error),
    /// The reply is not Thrift with the chosen options, or is beyond a limit.
    Malformed(String),
    /// The server has answered a call as if it were a step of a login.
    LoginRequired,
    LoginRefused(String),
    Kerberos(anabranch_client_kerberos::Error),
    /// The server could not make the call, as when it does not know the method.
    Application(ApplicationError),
    /// One of the exceptions that the method declares, by its number there.
    Exception {
        number: i16,
        message: String,
    },
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl From<anabranch_client_kerberos::Error> for Error {
    fn from(cause: anabranch_client_kerberos::Error) -> Self {
        Self::Kerberos(cause)
    }
}

impl From<thrift::Error> for Error {
    fn from(cause: thrift::Error) -> Self {
        match cause {
            thrift::Error::Transport(cause) if cause.kind == TransportErrorKind::EndOfFile => {
                Self::Io(io::ErrorKind::UnexpectedEof.into())
            }
            thrift::Error::Transport(cause) => Self::Io(io::Error::other(cause.message)),
            thrift::Error::Protocol(cause) => Self::Malformed(cause.message),
            other => Self::Malformed(other.to_string()),
        }
    }
}
