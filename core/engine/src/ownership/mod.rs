//! Decides which process writes which table, and keeps the others away from it.
//!
//! A job runs as one process, as a fixed number of shards, or as the workers of a consumer group.
//!
//! 1. At its start, a process takes a *lease* in the job's [`registry`], so that these three ways never mix.
//! 2. Its [`Work`](crate::run::Work) says which lanes it runs. A [`worker`](crate::worker) of a group gets new
//!    work with each *assignment*.
//! 3. Each lane opens its writers through its [`LaneOwnership`], which takes whatever else keeps other processes away:
//!    a lease on the lane's folder, or a *fencing token* in the checkpoint. A single process needs neither, and so
//!    takes the same path as a group of one.

mod lane;
pub(crate) mod registry;
mod work;

pub(crate) use self::lane::LaneOwnership;
