//! Reads the source for the lanes.

pub(crate) mod feed;
pub(crate) mod groups;
pub(crate) mod intake;
pub(crate) mod order;
pub(crate) mod phases;
pub(crate) mod range;
