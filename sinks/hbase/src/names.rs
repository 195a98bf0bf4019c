//! The names that HBase takes for columns.

use anabranch_api::{Naming, names};

/// A qualifier can be any bytes, but the empty one marks a row that has only its key.
pub(crate) const NAMING: Naming = Naming {
    fit: |name| if name.is_empty() { names::plain(name).into() } else { name.into() },
    tells_case_apart: true,
    names_fields: true,
};
