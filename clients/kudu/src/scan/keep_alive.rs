//! A scanner on a tablet server: kept alive while nobody reads, and closed when it is dropped.

use bytes::Bytes;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::ScanOptions;
use crate::{
    Client, proto,
    rpc::{Address, Call},
};

pub(super) struct Remote {
    server: Address,
    id: Bytes,
    /// The number of the next call, or `None` once the server has closed the scanner itself.
    sequence: watch::Sender<Option<u32>>,
}

impl Remote {
    pub(super) fn start(client: Client, server: Address, id: Bytes, options: ScanOptions) -> Self {
        let (sequence, uses) = watch::channel(Some(1));
        tokio::spawn(keep_alive(client, server.clone(), id.clone(), options, uses));
        Self { server, id, sequence }
    }

    pub(super) fn next_call(&self, batch_bytes: u32) -> (Address, Call) {
        (self.server.clone(), call(&self.id, *self.sequence.borrow(), batch_bytes.max(1)))
    }

    pub(super) fn advanced(self) -> Self {
        self.sequence.send_modify(|sequence| *sequence = sequence.map(|number| number.wrapping_add(1)));
        self
    }

    pub(super) fn exhausted(self) {
        self.sequence.send_replace(None);
    }
}

/// A batch of no bytes closes the scanner.
fn call(id: &Bytes, sequence: Option<u32>, batch_bytes: u32) -> Call {
    let scanner_id = Some(id.clone());
    let closes = (batch_bytes == 0).then_some(true);
    let request = proto::Scan { scanner_id, new_scan: None, sequence, batch_bytes: Some(batch_bytes), closes };
    Call::to_tablet_server("Scan", &request)
}

/// Keeps the scanner alive, and closes it at the end. Failures are ignored: a lost scanner is reopened, and an
/// abandoned one expires.
async fn keep_alive(
    client: Client,
    server: Address,
    id: Bytes,
    options: ScanOptions,
    mut uses: watch::Receiver<Option<u32>>,
) {
    let send = |call| client.0.pool.call(&server, call, Instant::now() + options.timeout);
    loop {
        match timeout(options.keep_alive_period, uses.changed()).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => break,
            Err(_) => {
                let request = proto::KeepAlive { scanner_id: id.clone() };
                let _ = send(Call::to_tablet_server("ScannerKeepAlive", &request)).await;
            }
        }
    }
    let sequence = *uses.borrow();
    if sequence.is_some() {
        let _ = send(call(&id, sequence, 0)).await;
    }
}
