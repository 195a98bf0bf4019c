//! The status messages of a replication stream, which a task of its own sends.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

use anabranch_client_common::Address;
use bytes::BufMut;
use postgres_protocol::message::frontend::CopyData;
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval, timeout},
};

use crate::{EPOCH_MICROS, Error, Lsn, Result, wire::Writer};

/// Well under any usual `wal_sender_timeout`.
const STATUS_INTERVAL: Duration = Duration::from_secs(2);
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
const QUEUED_REQUESTS: usize = 8;

/// It works on after its [`Replication`](crate::Replication) is dropped, until the last clone goes or the server
/// closes. The slot stays in use for that long.
#[derive(Clone)]
pub struct Feedback {
    status: Arc<Status>,
    requests: mpsc::Sender<Request>,
}

/// What the next status message says.
struct Status {
    server: Address,
    received: AtomicU64,
    /// The server ignores a zero.
    confirmed: AtomicU64,
    wants_keepalive: AtomicBool,
}

/// Each makes the task send a status.
enum Request {
    Send,
    SendAndTell(oneshot::Sender<Result<()>>),
    Close,
}

impl Feedback {
    pub(crate) fn start(writer: Writer) -> Self {
        let status = Arc::new(Status {
            server: writer.server.clone(),
            received: AtomicU64::new(0),
            confirmed: AtomicU64::new(0),
            wants_keepalive: AtomicBool::new(false),
        });
        let (requests, queue) = mpsc::channel(QUEUED_REQUESTS);
        tokio::spawn(keep_sending(writer, status.clone(), queue));
        Self { status, requests }
    }

    /// Lets the server drop its log before `lsn`, and returns once that is sent. The position never moves back.
    pub async fn confirm(&self, lsn: Lsn) -> Result<()> {
        self.status.confirmed.fetch_max(lsn.0, SeqCst);
        let (sender, outcome) = oneshot::channel();
        // If the task has ended, the request is dropped and the wait below fails.
        let _ = self.requests.send(Request::SendAndTell(sender)).await;
        outcome.await.unwrap_or_else(|_| {
            Err(Error::transient(format!("the replication stream of PostgreSQL at {} has ended", self.status.server)))
        })
    }

    /// Asks the server to say how far it has read its log.
    pub fn request_keepalive(&self) {
        self.status.wants_keepalive.store(true, SeqCst);
        self.send_soon();
    }

    pub(crate) fn note_keepalive(&self, end: Lsn, wants_reply: bool) {
        self.status.received.fetch_max(end.0, SeqCst);
        if wants_reply {
            self.send_soon();
        }
    }

    pub(crate) async fn close(&self) {
        let _ = self.requests.send(Request::Close).await;
    }

    fn send_soon(&self) {
        // With a full queue, a status is about to be sent anyway.
        let _ = self.requests.try_send(Request::Send);
    }
}

/// Dropping the writer ends the session.
async fn keep_sending(mut writer: Writer, status: Arc<Status>, mut queue: mpsc::Receiver<Request>) {
    let mut ticks = interval(STATUS_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let request = tokio::select! {
            request = queue.recv() => request.unwrap_or(Request::Close),
            _ = ticks.tick() => {
                status.wants_keepalive.store(true, SeqCst);
                Request::Send
            }
        };
        let outcome = send(&mut writer, &status).await;
        let is_last = outcome.is_err() || matches!(request, Request::Close);
        if let Request::SendAndTell(sender) = request {
            let _ = sender.send(outcome);
        }
        if is_last {
            return;
        }
    }
}

async fn send(writer: &mut Writer, status: &Status) -> Result<()> {
    let confirmed = status.confirmed.load(SeqCst);
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut body = vec![b'r'];
    // How far the log is written, flushed and applied. Only the second moves the slot.
    body.put_u64(status.received.load(SeqCst).max(confirmed));
    body.put_u64(confirmed);
    body.put_u64(confirmed);
    body.put_i64(since_1970.as_micros() as i64 - EPOCH_MICROS);
    body.put_u8(status.wants_keepalive.swap(false, SeqCst).into());
    let sending = writer.send(|out| CopyData::new(&body[..]).map(|message| message.write(out)));
    let late = |_| Error::transient(format!("PostgreSQL at {} has stopped reading", status.server));
    timeout(SEND_TIMEOUT, sending).await.map_err(late)?
}
