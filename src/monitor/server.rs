//! The listener on `http.address`, with bounds that keep a client from costing the job anything.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anabranch_api::{Error, Result};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Monitor, routes};

/// Past this number, the oldest connection is closed, so that idle clients cannot keep a health probe out.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 32 << 10;
/// The time limit for a request and its answer together.
const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
/// The pause after a failed accept, as when the process has run out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn listen(address: &str) -> Result<TcpListener> {
    let failed = |cause| {
        Error::failed(format!("cannot listen on {address}: {cause}")).with_hint("choose another `http.address`")
    };
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    tracing::info!("the job's page and metrics are at http://{}/", listener.local_addr().map_err(failed)?);
    Ok(listener)
}

/// Answers requests. Never returns.
pub(super) async fn serve(listener: TcpListener, monitor: Arc<Monitor>) {
    let mut connections = JoinSet::new();
    let mut by_age = Vec::<tokio::task::AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        by_age.retain(|connection| !connection.is_finished());
        if by_age.len() == MAX_CONNECTIONS {
            by_age.remove(0).abort();
        }
        let monitor = monitor.clone();
        let answer = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(routes::answer(&monitor, request.method(), request.uri().path())))
        });
        let mut http = http1::Builder::new();
        http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES).header_read_timeout(None);
        by_age.push(connections.spawn(timeout(CONNECTION_LIMIT, http.serve_connection(TokioIo::new(stream), answer))));
    }
}
