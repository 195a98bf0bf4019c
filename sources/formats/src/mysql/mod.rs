//! MySQL's statements and column types, which Canal and Maxwell pass on as text.

pub(crate) mod ddl;
pub mod sql;
mod types;

pub(crate) use self::types::Column;
