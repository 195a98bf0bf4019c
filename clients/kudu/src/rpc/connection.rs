//! Matches the replies on a negotiated connection with their calls.

use std::{
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anabranch_client_common::lock;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::Instant,
};

use super::{
    Call, Reply,
    frame::{self, MAX_REPLY_BYTES},
};
use crate::error::Fault;

const QUEUED_CALLS: usize = 64;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

type Answer = oneshot::Sender<Result<Reply, Fault>>;

/// Dropping it closes the socket.
pub(super) struct Connection {
    calls: mpsc::Sender<(Call, Instant, Answer)>,
    is_retired: AtomicBool,
    task: AbortHandle,
}

impl Connection {
    pub(super) fn start(stream: Box<dyn Stream>) -> Self {
        let (calls, queue) = mpsc::channel(QUEUED_CALLS);
        Self { calls, is_retired: AtomicBool::new(false), task: tokio::spawn(serve(stream, queue)).abort_handle() }
    }

    pub(super) async fn call(&self, call: Call, deadline: Instant) -> Result<Reply, Fault> {
        let closed = || Fault::Elsewhere("the server closed the connection".into());
        let (answer, reply) = oneshot::channel();
        self.calls.send((call, deadline, answer)).await.map_err(|_| closed())?;
        reply.await.map_err(|_| closed())?
    }

    /// Lets the calls that are under way finish, and takes no new ones.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.calls.is_closed() && !self.is_retired.load(Relaxed)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(stream: Box<dyn Stream>, mut queue: mpsc::Receiver<(Call, Instant, Answer)>) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let waiting = Mutex::new(HashMap::<i32, Answer>::new());
    let sending = async {
        // Ids must rise in the order of sending, so they are given out here.
        for call_id in 0..i32::MAX {
            let Some((Call { mut header, body }, deadline, answer)) = queue.recv().await else { break };
            if !answer.is_closed() {
                let left = deadline.saturating_duration_since(Instant::now()).as_millis();
                header.call_id = call_id;
                header.timeout_millis = Some(left.clamp(1, u32::MAX.into()) as u32);
                lock(&waiting).insert(call_id, answer);
                frame::write(&mut writer, &header, &body).await?;
            }
        }
        Ok(())
    };
    let receiving = async {
        loop {
            let frame = frame::read(&mut reader, MAX_REPLY_BYTES).await?;
            let answer = lock(&waiting).remove(&frame.call_id);
            match answer {
                Some(answer) => drop(answer.send(frame.outcome)),
                // An error that belongs to no call is about the connection.
                None => drop(frame.outcome?),
            }
        }
    };
    let ended: Result<(), Fault> = tokio::select! {
        ended = sending => ended,
        ended = receiving => ended,
    };
    queue.close();
    if let Err(fault) = ended {
        lock(&waiting).drain().for_each(|(_, answer)| drop(answer.send(Err(fault.clone()))));
    }
}
