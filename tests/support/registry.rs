//! The real schema registry, and a stub in front of it for what it cannot do: outages, passwords, TLS and GUIDs.

use std::{
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use rustls::ServerConfig;

use super::{
    http::{self, Request},
    servers,
};

const PATH: &str = "/apis/ccompat/v6";

pub(crate) fn address() -> &'static str {
    static ADDRESS: OnceLock<String> = OnceLock::new();
    ADDRESS.get_or_init(|| servers::address("registry"))
}

/// Of Confluent's API.
pub(crate) fn url() -> String {
    format!("http://{}{PATH}", address())
}

/// The right to register schemas. Apicurio fails requests that do so at the same time.
pub(crate) struct Permit {
    _held: MutexGuard<'static, ()>,
}

impl Permit {
    pub(crate) fn take() -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        Self { _held: LOCK.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

/// Passes requests on to the real registry. A GUID stands for the id in its last four bytes.
pub(crate) struct Gate {
    pub(crate) address: String,
    is_down: Arc<AtomicBool>,
}

impl Gate {
    /// It refuses a request whose `Authorization` header is none of `admitted`, if there are any.
    pub(crate) fn open(admitted: &'static [&'static str]) -> Self {
        Self::serve(admitted, None)
    }

    /// Speaks HTTPS, under a new self-signed certificate that it writes to `certificate`.
    pub(crate) fn with_tls(certificate: &Path) -> Self {
        Self::serve(&[], Some(http::self_signed(certificate)))
    }

    fn serve(admitted: &'static [&'static str], tls: Option<Arc<ServerConfig>>) -> Self {
        let is_down = Arc::<AtomicBool>::default();
        let seen_as_down = is_down.clone();
        Self { address: http::serve(tls, move |request| answer(request, admitted, &seen_as_down)), is_down }
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
    }
}

fn answer(request: &Request, admitted: &[&str], is_down: &AtomicBool) -> String {
    let Request { path, credentials, .. } = request;
    let id = path.strip_prefix("/schemas/guids/").and_then(|guid| u32::from_str_radix(guid.get(28..)?, 16).ok());
    let path = id.map_or(path.to_owned(), |id| format!("/schemas/ids/{id}"));
    if is_down.load(Ordering::SeqCst) {
        "HTTP/1.0 503 Service Unavailable\r\n\r\n".to_owned()
    } else if admitted.is_empty() || admitted.contains(&credentials.as_str()) {
        http::request(address(), "GET", &format!("{PATH}{path}"), "")
    } else {
        "HTTP/1.0 401 Unauthorized\r\n\r\n".to_owned()
    }
}
