//! Tells a layer that is lost from one that a running job has just cleaned up.

use anabranch_api::{Error, Position, Result};

const MAX_READS: usize = 10;

/// The reads of a position by a command that does not hold the lease.
///
/// A job deletes a layer only after it has stored a position without it. So a layer is lost only if the position still
/// names it when that is read again.
#[derive(Default)]
pub struct Rereads {
    losses: Vec<Error>,
}

impl Rereads {
    /// Whether the position that was just read is whole. If not, it must be read again.
    pub fn is_whole(&mut self, position: &Position) -> Result<bool> {
        let Some(loss) = position.notes.loss.as_deref() else { return Ok(true) };
        if self.losses.contains(loss) {
            return Err(loss.clone());
        }
        self.losses.push(loss.clone());
        if self.losses.len() == MAX_READS {
            return Err(Error::unavailable("the stored position keeps changing"));
        }
        Ok(false)
    }
}
