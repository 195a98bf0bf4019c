//! Reads the source for the lanes.
//!
//! A lane opens a *subscription* at its position. A *feed* is one read of the source that serves many subscriptions,
//! and [`Feeds`] decides which of them share one.

mod feed;
pub(crate) mod journal;
pub(crate) mod order;
pub(crate) mod phases;
pub(crate) mod range;
mod sharing;
mod subscription;

pub(crate) use self::{
    sharing::Feeds,
    subscription::{Delivery, End, Queue, Subscriber, Subscription},
};
