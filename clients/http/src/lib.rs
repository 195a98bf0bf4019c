//! The TLS provider of all HTTP clients, and bounded requests to services such as a schema registry.

use std::{error::Error, time::Duration};

use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, redirect::Policy};

/// Why a request has no answer. No text holds the URL, which may have a password in it.
#[derive(Debug)]
pub enum Failure {
    Unreachable(String),
    /// The server's certificate is not trusted.
    Untrusted(String),
    TooLarge,
}

/// Makes `ring` the cryptography of every `reqwest` client. It must be called before such a client is built.
pub fn install_tls_provider() {
    // It fails only if a provider is installed already.
    #[expect(deprecated, reason = "the successor, aws-lc, adds minutes to every build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Begins a client for rare requests that carry credentials. Without `uses_tls`, the machine needs no certificates.
pub fn builder(timeout: Duration, uses_tls: bool) -> ClientBuilder {
    install_tls_provider();
    // A redirect could carry the credentials elsewhere.
    let builder = Client::builder().timeout(timeout).redirect(Policy::none()).pool_max_idle_per_host(0);
    if uses_tls { builder } else { builder.tls_certs_only([]) }
}

/// Sends a request, and reads an answer of at most `max_bytes`.
pub async fn send(request: RequestBuilder, max_bytes: usize) -> Result<(StatusCode, Vec<u8>), Failure> {
    let mut answer = request.send().await?;
    let mut body = Vec::new();
    while let Some(part) = answer.chunk().await? {
        body.extend_from_slice(&part);
        if body.len() > max_bytes {
            return Err(Failure::TooLarge);
        }
    }
    Ok((answer.status(), body))
}

/// Whether the same request may succeed later.
pub fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let root = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source()).last();
        let cause = root.unwrap_or(&error).to_string();
        if cause.contains("invalid peer certificate") { Self::Untrusted(cause) } else { Self::Unreachable(cause) }
    }
}
