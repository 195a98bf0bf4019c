//! The commit that the writer's flushes go into.

use anabranch_client_hudi::transaction::Transaction;

use super::history::MovedKeys;

pub(super) struct OpenCommit {
    pub(super) transaction: Transaction,
    pub(super) moved: MovedKeys,
}
