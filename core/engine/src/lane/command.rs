//! The channel through which the supervisor tells a lane what to do.

use std::pin::pin;

use tokio::sync::mpsc;

/// A lane takes no command while it is in a call to its sink, so the channel holds a few.
const MAX_QUEUED_COMMANDS: usize = 8;

pub(crate) enum Command {
    /// Write the source's snapshot over the table, delete the other rows, and then go on with the log.
    Resync,
    /// Write what has been read, commit it, and end.
    Stop,
}

/// The supervisor's end of the channel. A lane also stops when this is dropped.
pub(crate) struct Commander(mpsc::Sender<Command>);

impl Commander {
    /// Waits only if the channel is full. A lane that has ended ignores the command.
    pub(crate) async fn send(&self, command: Command) {
        let _ = self.0.send(command).await;
    }
}

/// The lane's end of the channel. It remembers each command until the lane is in a state that can act on it.
pub(super) struct Commands {
    receiver: mpsc::Receiver<Command>,
    must_stop: bool,
    must_resync: bool,
}

pub(super) fn channel() -> (Commander, Commands) {
    let (sender, receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
    (Commander(sender), Commands { receiver, must_stop: false, must_resync: false })
}

impl Commands {
    pub(super) fn must_stop(&self) -> bool {
        self.must_stop
    }

    /// Whether a resync has been asked for since the last call.
    pub(super) fn take_resync(&mut self) -> bool {
        std::mem::take(&mut self.must_resync)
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
