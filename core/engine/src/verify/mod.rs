//! Compares a sink's table with its source, row by row, and repairs what differs.
//!
//! Both sides are reduced to *digests*, a hash for each cell, and brought together by key in a temporary file. The
//! source's side is a *baseline*: its snapshot, or else its log up to the sink's position. A running job may already
//! have written later changes. So those changes *in flight* are read too, and any version that they give counts as right.
//! A database's snapshot is of the present, and so is compared [otherwise](live).

mod baseline;
mod columns;
mod compare;
mod comparison;
mod digest;
mod entry;
mod judge;
mod live;
mod moved;
mod repair;
mod windows;

pub use self::{
    compare::verify,
    comparison::{Comparison, Sample},
    judge::Kind,
    repair::repair,
};
