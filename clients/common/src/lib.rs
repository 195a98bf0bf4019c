//! What the clients of wire protocols share: addresses, frames and protobuf messages.

use std::{
    fmt,
    net::IpAddr,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Declares protobuf messages for `prost`, with one line for each field: its number, name, Rust type and protobuf type.
/// A field that proto2 requires is `required`, so that a zero is sent too.
#[macro_export]
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty = ($($kind:tt)*),)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub(crate) struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub(crate) $field: $type,)*
        }
    )*};
}

/// Where a server listens. It is displayed as `host:port`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host` or `host:port`. An IPv6 address is in brackets.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()?),
            _ => (text, default_port),
        };
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c));
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host = bracketed.filter(|ip| ip.parse::<IpAddr>().is_ok()).or(is_name.then_some(host))?;
        (port != 0).then(|| Self { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Puts the length in front of the bytes, as four bytes in big-endian order.
pub fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Ignores poisoning, since no client panics while it holds a lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
