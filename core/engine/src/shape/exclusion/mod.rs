//! Keeps an excluded column out even when it comes under a name that `exclude` does not list.
//!
//! A source reports which columns it has [left out](anabranch_api::LeftOut). A [watch](ExclusionWatch) compares that with what earlier
//! records had, and stops the table at a column that may be an excluded one.

mod inclusion;
mod likeness;
mod suspect;
mod watch;

pub(crate) use self::watch::ExclusionWatch;
