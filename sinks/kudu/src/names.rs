//! The names that Kudu takes for columns.

use std::borrow::Cow;

use anabranch_api::{Naming, names};

/// A nested value is stored as JSON text.
pub(crate) const NAMING: Naming = Naming { fit, tells_case_apart: true, names_fields: false };

/// The default of the master's `--max_identifier_length`.
const MAX_BYTES: usize = 256;
/// Kudu adds this column to a table whose key is not unique, and refuses it in any other.
const RESERVED: &str = "auto_incrementing_id";

fn fit(name: &str) -> Cow<'_, str> {
    match name {
        RESERVED => format!("source_{name}").into(),
        _ if name.is_empty() || name.len() > MAX_BYTES || name.contains('\0') => {
            let mut plain = names::plain(name);
            // The table does not remember the source's names, so two long ones must not be cut to one.
            if plain.len() > MAX_BYTES {
                let checksum = format!("_{:08x}", crc32fast::hash(name.to_lowercase().as_bytes()));
                let end = (0..=MAX_BYTES - checksum.len()).rfind(|&end| plain.is_char_boundary(end));
                plain.truncate(end.unwrap_or(0));
                plain.push_str(&checksum);
            }
            plain.into()
        }
        _ => name.into(),
    }
}
