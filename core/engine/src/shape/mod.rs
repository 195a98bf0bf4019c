//! Fits the columns of a batch to one sink.

mod exclusion;
mod names;
mod schema_guard;

pub(crate) use self::{exclusion::ExclusionWatch, names::ColumnNames, schema_guard::SchemaGuard};
