//! Fits the rows and columns of a batch to one sink.

pub(crate) mod defaults;
mod exclusion;
mod key_check;
mod names;
mod schema_guard;
pub(crate) mod transform;

pub(crate) use self::{exclusion::ExclusionWatch, key_check::check_key, names::ColumnNames, schema_guard::SchemaGuard};
