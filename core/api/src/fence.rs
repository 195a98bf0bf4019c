//! Fencing: stops the writes to a folder while the lease on it may have passed to another process.
//!
//! A [`Location`](crate::Location) and all that are derived from it share one set of [`Fences`]. So a lease that is
//! taken on a job's folder fences every checkpoint, dead letter and other file that the job keeps below it.

use std::{
    fmt,
    path::Path,
    sync::{Arc, Mutex},
};

use uuid::Uuid;

use crate::{Result, lock};

/// Tells one holder of a lease or a checkpoint from every other. A store accepts a change only from the holder whose
/// token it has.
pub type FencingToken = u64;

/// A lease that can expire, as the writes under it see it.
pub trait Fence: fmt::Debug + Send + Sync {
    fn token(&self) -> FencingToken;

    /// The folder that the lease guards.
    fn folder(&self) -> &Path;

    /// Fails if the lease may have expired. It makes no request.
    fn check(&self) -> Result<()>;
}

/// The leases that are held through one parsed location.
#[derive(Debug)]
pub struct Fences {
    /// The upper half of each token that [`Self::new_token`] makes.
    token_prefix: u32,
    held: Mutex<Vec<Arc<dyn Fence>>>,
}

impl Fences {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { token_prefix: random(), held: Mutex::default() })
    }

    pub fn new_token(&self) -> FencingToken {
        u64::from(self.token_prefix) << 32 | u64::from(random())
    }

    pub fn add(&self, fence: Arc<dyn Fence>) {
        lock(&self.held).push(fence);
    }

    pub fn remove(&self, token: FencingToken) {
        lock(&self.held).retain(|fence| fence.token() != token);
    }

    /// Whether the token was made here and is not held. A store that still has it was unreachable when the lease was
    /// released, so there is no need to wait for that lease to expire.
    pub fn is_abandoned(&self, token: FencingToken) -> bool {
        token >> 32 == u64::from(self.token_prefix) && lock(&self.held).iter().all(|fence| fence.token() != token)
    }

    /// The leases on `path` and on the folders above it.
    pub(crate) fn over(&self, path: &Path) -> Vec<Arc<dyn Fence>> {
        lock(&self.held).iter().filter(|fence| path.starts_with(fence.folder())).cloned().collect()
    }
}

/// Two locations name the same place whatever leases are held through them.
impl PartialEq for Fences {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Fences {}

fn random() -> u32 {
    Uuid::new_v4().as_u128() as u32
}
