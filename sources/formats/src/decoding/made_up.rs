//! Notices a delete whose `before` has made-up values in the table's key.
//!
//! By default PostgreSQL logs only the primary key of a deleted row. Debezium gives each other column null, its
//! default, or the zero of its type. If the table's key has such a column, the delete would miss its row.

use anabranch_api::TableSpec;

use super::Decoding;
use crate::{
    Message,
    fault::Fault,
    value::{Record, Value},
};

/// The zeros that are not spelled with the digit alone, as JSON: a boolean, a decimal's bytes, and empty values.
const OTHER_ZEROS: [&[u8]; 7] = [b"null", b"false", br#""AA==""#, br#""""#, b"[]", b"{}", br#""{}""#];

impl Decoding {
    /// Refuses a `before` that has a zero in a key column which the message key lacks, and no sign of being the real row.
    pub(crate) fn check_deleted_key(
        &self,
        before: &Record<'_>,
        message: &Message<'_>,
        table: &TableSpec,
    ) -> Result<(), Fault> {
        let mut zeros = table.key.iter().filter(|column| before.column(column).is_some_and(is_zero)).peekable();
        if zeros.peek().is_none() {
            return Ok(());
        }
        // A message key that cannot be read says nothing of the primary key, and the delete does not need it.
        let Ok(Some(primary_key)) = self.key_fields(message.key, table) else { return Ok(()) };
        let is_primary = |column: &str| primary_key.fields.column(column).is_some();
        let is_real = before.iter().any(|(name, value)| !is_primary(name) && !is_zero(value));
        match zeros.find(|column| !is_primary(column)).filter(|_| !is_real) {
            Some(column) => Err(Fault::new("it is in `key`, but the delete has real values only for the primary key")
                .in_column(column)
                .with_hint(
                    "write to a new table with the primary key as `key`; or give the source's table `REPLICA IDENTITY \
                     FULL`, set this record aside with `on-bad-record: dead-letter`, and delete its row by hand",
                )),
            None => Ok(()),
        }
    }
}

/// Whether it is null or the zero of some type, such as `0.00`, an empty string, the nil UUID or the start of 1970.
fn is_zero(value: &Value<'_>) -> bool {
    let json = value.to_json();
    let is_spelled_with = |text: &[u8], bytes: &[u8]| text.iter().all(|byte| bytes.contains(byte));
    match json.strip_prefix(br#""1970-01-01"#) {
        Some(time) => is_spelled_with(time, br#""0.:TZ"#),
        None => OTHER_ZEROS.contains(&&*json) || (json.contains(&b'0') && is_spelled_with(&json, br#""0.-"#)),
    }
}
