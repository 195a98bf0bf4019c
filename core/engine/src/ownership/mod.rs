//! Decides which process writes which table, and keeps the others away from it.

mod fence;
pub(crate) mod roster;
pub(crate) mod work;
pub(crate) mod worker;
