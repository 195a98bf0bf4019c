//! Why a call has failed.

use std::{fmt, io};

use anabranch_client_common::Address;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Too many connections, a shutdown, a broken network, a lock that was not granted, a killed or timed-out statement, a
/// table that was altered during a read, and a server in offline mode.
const TRANSIENT_CODES: [u16; 18] =
    [1040, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1226, 1317, 1412, 1684, 3024, 3032, 3169, 4031];

#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    cause: Cause,
    address: Option<Address>,
}

#[derive(Debug)]
enum Cause {
    Io(io::Error),
    Server {
        code: u16,
        message: String,
    },
    /// The server has sent something that cannot be read. The text names that thing.
    Malformed(&'static str),
    TooLarge {
        bytes: usize,
    },
    /// The message completes "the server ...".
    Unsuitable {
        message: String,
        hint: &'static str,
    },
}

impl Error {
    fn new(cause: Cause) -> Self {
        Self(Box::new(Details { cause, address: None }))
    }

    #[cold]
    pub(crate) fn malformed(what: &'static str) -> Self {
        Self::new(Cause::Malformed(what))
    }

    pub(crate) fn too_large(bytes: usize) -> Self {
        Self::new(Cause::TooLarge { bytes })
    }

    pub(crate) fn unsuitable(message: impl Into<String>, hint: &'static str) -> Self {
        Self::new(Cause::Unsuitable { message: message.into(), hint })
    }

    pub(crate) fn of_packet(packet: &[u8]) -> Self {
        let [_, low, high, rest @ ..] = packet else { return Self::malformed("an error") };
        let message = rest.strip_prefix(b"#").and_then(|state| state.get(5..)).unwrap_or(rest);
        let message = String::from_utf8_lossy(message).into_owned();
        Self::new(Cause::Server { code: u16::from_le_bytes([*low, *high]), message })
    }

    pub(crate) fn at(mut self, address: &Address) -> Self {
        self.0.address = Some(address.clone());
        self
    }

    /// MySQL's number for the error, if the server has sent it.
    pub fn code(&self) -> Option<u16> {
        if let Cause::Server { code, .. } = self.0.cause { Some(code) } else { None }
    }

    /// Whether a new connection may succeed.
    pub fn is_transient(&self) -> bool {
        match &self.0.cause {
            // A refused certificate is invalid data.
            Cause::Io(error) => !matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput),
            Cause::Server { code, .. } => TRANSIENT_CODES.contains(code),
            _ => false,
        }
    }

    /// The length of a row that exceeds the connection's limit, as far as that is known.
    pub fn excessive_bytes(&self) -> Option<usize> {
        if let Cause::TooLarge { bytes } = self.0.cause { Some(bytes) } else { None }
    }

    pub fn hint(&self) -> Option<&str> {
        match &self.0.cause {
            Cause::Io(error) => anabranch_client_tls::hint(error),
            Cause::Unsuitable { hint, .. } => Some(hint),
            Cause::Server { code: 1045, .. } => {
                Some("check `username` and `password`; a user with REQUIRE SSL also needs an `ssl-mode` with TLS")
            }
            Cause::Server { code: 3159, .. } => Some("set `ssl-mode` to `verify-full`, `verify-ca` or `require`"),
            _ => None,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(Cause::Io(error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.0.address.as_ref().map_or("MySQL".to_owned(), |address| format!("MySQL at {address}"));
        match &self.0.cause {
            Cause::Io(error) => write!(f, "cannot reach {server}: {error}"),
            Cause::Server { code, message } => write!(f, "{server} says: {message} (error {code})"),
            Cause::Malformed(what) => write!(f, "{server} has sent {what} that cannot be read"),
            Cause::TooLarge { bytes } => write!(f, "{server} has sent a row of {bytes} bytes, which is too long"),
            Cause::Unsuitable { message, .. } => match &self.0.address {
                Some(address) => write!(f, "the server at {address} {message}"),
                None => write!(f, "the server {message}"),
            },
        }
    }
}

impl std::error::Error for Error {}
