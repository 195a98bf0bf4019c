//! Kerberos logins and SASL GSSAPI, on the system's MIT library, which is loaded at its first use.
//!
//! ```no_run
//! use anabranch_client_kerberos::{Credentials, Protection, Service};
//!
//! # async fn exchange(_: Vec<u8>) -> Vec<u8> { Vec::new() }
//! # async fn connect() -> anabranch_client_kerberos::Result<()> {
//! let credentials = Credentials::Keytab { path: "etl.keytab".into(), principal: "etl@EXAMPLE.COM".into() };
//! let (mut handshake, mut token) = credentials.start(Service::on_host("hive", "meta-1"), &Protection::ANY).await?;
//! while !handshake.is_complete() {
//!     token = handshake.step(&exchange(token).await)?;
//! }
//! exchange(token).await;
//! let wrapped = handshake.finish()?.wrap(b"a request")?;
//! # Ok(())
//! # }
//! ```

mod error;
mod login;
mod options;
mod sasl;
mod service;
#[allow(unsafe_code, reason = "calls into MIT Kerberos")]
mod system;

pub use error::{Error, Result};
pub use login::Credentials;
pub use options::LoginOptions;
pub use sasl::{Handshake, Protection, Session};
pub use service::Service;
