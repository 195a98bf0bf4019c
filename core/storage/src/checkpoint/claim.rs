//! A checkpoint that several workers change by compare-and-swap, each for the splits that it has claimed.
//!
//! A claim ends those before it, so a worker that has stood still can no longer move a position.

use std::{collections::BTreeMap, time::Duration};

use anabranch_api::{ClaimedCheckpoint, Error, Position, Result, Splits, cluster::Part};
use async_trait::async_trait;
use serde_json::Value;

use super::{Files, Stored};

/// The key of a claim on every split, also those that are yet to appear.
const WHOLE_TABLE: &str = "*";
const ATTEMPTS: u64 = 30;

/// One writer's right to a table, or to some of its splits.
#[derive(Debug, Clone)]
pub(super) struct Claim {
    file: Files,
    splits: Option<Splits>,
    token: u64,
}

#[derive(Default)]
struct Shared {
    position: Position,
    sink: Value,
    claims: BTreeMap<String, u64>,
}

impl Files {
    /// With `None`, every split.
    pub(super) async fn take_claim(&self, part: Option<&Part>) -> Result<Claim> {
        let splits = part.map(|part| part.splits.clone());
        let claim = Claim { file: self.clone(), splits, token: fastrand::u64(..) };
        let take = |shared: &mut Shared| {
            part.inspect(|part| part.complete(&mut shared.position));
            claim.end_rivals(shared);
            shared.claims.extend(claim.keys().into_iter().map(|key| (key, claim.token)));
            Ok(())
        };
        self.update(take).await?;
        self.sole.delete().await.map(|()| claim)
    }

    async fn update(&self, change: impl Fn(&mut Shared) -> Result<()>) -> Result<()> {
        for attempt in 0..ATTEMPTS {
            let (stored, version) = self.shared.load_versioned::<Stored<Value>>().await?.unzip();
            let mut shared = match if stored.is_some() { stored } else { self.sole.load().await? } {
                Some(stored) => Shared { position: stored.position(self)?, sink: stored.sink, claims: stored.claims },
                None => Shared::default(),
            };
            change(&mut shared)?;
            let stored = Stored { claims: shared.claims, ..Stored::new(&shared.position, &shared.sink)? };
            if self.shared.swap(&stored, version).await? {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..=5 * attempt * attempt).min(500))).await;
        }
        Err(Error::unavailable(format!("{} keeps changing", self.shared)))
    }
}

#[async_trait]
impl ClaimedCheckpoint for Claim {
    /// The names of the splits, for a sink that stores something for each. `None` if no other worker has any.
    fn part(&self) -> Option<Vec<String>> {
        self.splits.as_ref().map(|splits| splits.iter().map(ToString::to_string).collect())
    }

    /// Stores the cursors of this claim's splits, and what `merge` makes of the sink's stored record, which is null at
    /// first. Fails with an outage if another writer has any of the splits by now.
    async fn save(&self, position: &Position, merge: &(dyn Fn(Value) -> Result<Value> + Sync)) -> Result<()> {
        let change = |shared: &mut Shared| {
            if !self.holds_in(shared) {
                return Err(Error::unavailable("another worker has taken over"));
            }
            shared.sink = merge(shared.sink.take())?;
            match &self.splits {
                Some(splits) => shared.position.take_over(position, splits),
                None => shared.position.clone_from(position),
            }
            Ok(())
        };
        self.file.update(change).await
    }
}

impl Claim {
    fn keys(&self) -> Vec<String> {
        self.part().unwrap_or_else(|| vec![WHOLE_TABLE.into()])
    }

    fn end_rivals(&self, shared: &mut Shared) {
        let part = self.part();
        shared.claims.retain(|key, _| key != WHOLE_TABLE && part.as_ref().is_some_and(|part| !part.contains(key)));
    }

    fn holds_in(&self, shared: &Shared) -> bool {
        self.keys().iter().all(|key| shared.claims.get(key) == Some(&self.token))
    }
}
