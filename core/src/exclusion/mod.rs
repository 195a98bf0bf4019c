//! Keeps an excluded column out even when it comes under a name that `exclude` does not list.
//!
//! A source reports which columns it has [left out](LeftOut). A [watch](ExclusionWatch) compares that with what earlier
//! records had, and stops the table at a column that may be an excluded one.

mod doubt;
mod inclusion;
mod left_out;
mod likeness;
mod seen;
mod watch;

pub use self::left_out::LeftOut;
pub(crate) use self::{seen::SeenColumns, watch::ExclusionWatch};
