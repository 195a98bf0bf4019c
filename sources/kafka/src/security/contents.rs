//! What a key store or a trust store holds in any format, and why one cannot be read.

use openssl::{
    error::ErrorStack,
    pkey::{PKey, Private},
    x509::X509,
};

#[derive(Default)]
pub(super) struct Contents {
    pub(super) certificates: Vec<X509>,
    pub(super) key: Option<PKey<Private>>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    StorePassword,
    KeyPassword,
    Damaged,
    UnknownFormat,
    Other(String),
}

impl From<ErrorStack> for Fault {
    fn from(stack: ErrorStack) -> Self {
        let reasons: Vec<_> = stack.errors().iter().filter_map(|error| error.reason()).collect();
        match reasons.contains(&"mac verify failure") {
            true => Self::StorePassword,
            false => Self::Other(format!("OpenSSL cannot read it: {}", reasons.join(", "))),
        }
    }
}
