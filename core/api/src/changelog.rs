//! The names that a table has under `write-as: changelog`.

pub const OP: &str = "_op";
pub const CHANGED_AT: &str = "_changed_at";
pub const SEQUENCE: &str = "_sequence";

/// The value of [`OP`] in the row of a delete.
pub const DELETE: &str = "delete";
