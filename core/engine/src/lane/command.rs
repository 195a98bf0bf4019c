//! The channel through which the supervisor tells a lane what to do.

use std::pin::pin;

use tokio::sync::mpsc;

pub(crate) enum Command {
    /// Write the source's snapshot over the table, delete the other rows, and then go on with the log. It takes effect
    /// when the lane opens its next writer.
    Resync,
    /// Write what has been read, commit it, and end.
    Stop,
}

/// The lane's end of the channel. It remembers each command until the lane is in a state that can act on it. Closing the
/// channel counts as [`Command::Stop`].
pub(super) struct Commands {
    receiver: mpsc::Receiver<Command>,
    pub(super) must_stop: bool,
    /// Each new writer begins the resync again until one has finished it.
    pub(super) must_resync: bool,
}

impl Commands {
    pub(super) fn new(receiver: mpsc::Receiver<Command>) -> Self {
        Self { receiver, must_stop: false, must_resync: false }
    }

    /// Waits for a command and notes it. It is safe to cancel.
    pub(super) async fn receive(&mut self) {
        let command = self.receiver.recv().await;
        self.note(command);
    }

    /// Notes the commands that have arrived while the lane was in a call to its sink.
    pub(super) fn receive_waiting(&mut self) {
        while let Ok(command) = self.receiver.try_recv() {
            self.note(Some(command));
        }
        self.must_stop |= self.receiver.is_closed();
    }

    fn note(&mut self, command: Option<Command>) {
        match command {
            Some(Command::Resync) => self.must_resync = true,
            Some(Command::Stop) | None => self.must_stop = true,
        }
    }

    /// Runs a wait that is safe to cancel. Returns `None` if the lane is told to stop before or during it.
    pub(super) async fn unless_stopped<T>(&mut self, wait: impl Future<Output = T>) -> Option<T> {
        let mut wait = pin!(wait);
        while !self.must_stop {
            tokio::select! {
                biased;
                () = self.receive() => {}
                outcome = &mut wait => return Some(outcome),
            }
        }
        None
    }
}
