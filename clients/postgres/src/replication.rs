//! The stream of a logical replication slot.

use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Error, Feedback, Lsn, Result,
    cursor::Cursor,
    wire::{Message, Reader, Writer},
};

/// Every periodic status asks for an answer. But a server reads none while it skips a large transaction's changes.
const MAX_SILENCE: Duration = Duration::from_secs(300);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Received {
    /// A message of the output plugin. `data` keeps a whole read buffer alive.
    Data { start: Lsn, data: Bytes },
    /// The server has sent every transaction that was committed before `end`.
    Keepalive { end: Lsn },
}

/// A task of its own tells the server that we are alive, also while [`next`](Self::next) is not called.
pub struct Replication {
    reader: Reader,
    feedback: Feedback,
    last_heard: Instant,
}

impl Replication {
    pub(crate) fn start(reader: Reader, writer: Writer) -> Self {
        Self { reader, feedback: Feedback::start(writer), last_heard: Instant::now() }
    }

    /// It is safe to cancel, and fails when the server has been silent for too long.
    pub async fn next(&mut self) -> Result<Received> {
        loop {
            match self.reader.buffered()? {
                Some(message) if message.is_aside() => {}
                Some(message) => return self.interpret(message),
                None => self.fill().await?,
            }
        }
    }

    pub fn feedback(&self) -> Feedback {
        self.feedback.clone()
    }

    /// Sends the last status, and waits briefly until the server has let go of the slot.
    pub async fn close(mut self) {
        // The server closes its socket only when its process ends.
        let _ = timeout(CLOSE_TIMEOUT, async { tokio::join!(self.feedback.close(), self.reader.drain()) }).await;
    }

    async fn fill(&mut self) -> Result<()> {
        let outcome = timeout_at(self.last_heard + MAX_SILENCE, self.reader.fill()).await;
        self.last_heard = Instant::now();
        outcome.unwrap_or_else(|_| {
            let server = &self.reader.server;
            Err(Error::transient(format!("PostgreSQL at {server} has sent nothing for {} s", MAX_SILENCE.as_secs())))
        })
    }

    fn interpret(&self, Message { tag, body }: Message) -> Result<Received> {
        let server = &self.reader.server;
        match tag {
            b'd' => self.copy_data(body).ok_or_else(|| Error::unexpected(server, tag)),
            b'E' => Err(Error::from_server(server, &body)),
            b'c' | b'C' => Err(Error::transient(format!("PostgreSQL at {server} ended replication to shut down"))),
            _ => Err(Error::unexpected(server, tag)),
        }
    }

    fn copy_data(&self, mut body: Bytes) -> Option<Received> {
        let mut cursor = Cursor(&body);
        let kind = cursor.u8()?;
        let lsn = Lsn(cursor.u64()?);
        match kind {
            b'w' => {
                let _end_and_time = cursor.array::<16>()?;
                body.advance(body.len() - cursor.0.len());
                Some(Received::Data { start: lsn, data: body })
            }
            b'k' => {
                let _time = cursor.u64()?;
                let wants_reply = cursor.u8()? != 0;
                self.feedback.note_keepalive(lsn, wants_reply);
                Some(Received::Keepalive { end: lsn })
            }
            _ => None,
        }
    }
}
