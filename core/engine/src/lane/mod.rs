//! A lane writes one table of one sink, and owns its position.
//!
//! It is a state [`machine`] that takes [`command`]s from the supervisor. For each writer that it [`open`]s, it runs a
//! [`pipeline`], which takes the events of a subscription to the [`output`].

mod catch_up;
mod command;
mod context;
mod dead_letters;
mod join;
mod late_records;
mod look_ahead;
mod machine;
mod open;
mod output;
mod overlap;
mod pipeline;
mod rate_limit;
mod refusals;
mod replay;
mod resync;
mod row_sources;
mod table_changes;
mod transactions;

pub(crate) use self::{
    command::Command,
    context::{Lane, SinkResources},
    machine::run,
};
