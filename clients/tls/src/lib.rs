//! TCP and TLS connections to databases, and the parameters that secure them.

mod certificate;
mod options;
mod stream;
mod tcp;
mod tls;
mod verifier;

pub use options::TlsOptions;
pub use stream::Stream;
pub use tcp::connect_tcp;
pub use tls::{Tls, hint};
