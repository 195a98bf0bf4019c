//! Why a message cannot be decoded.

use anabranch_core::{Error, RecordId, types};
use arrow_schema::DataType;

const QUOTED_CHARS: usize = 60;

/// Boxed, so that results on the hot path stay one word wide.
#[derive(Debug)]
pub(super) struct Fault(Box<Detail>);

#[derive(Debug, Default)]
struct Detail {
    column: Option<String>,
    cause: String,
    hint: Option<String>,
    is_new_column: bool,
}

impl Fault {
    #[cold]
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Detail { cause: cause.into(), ..Detail::default() }))
    }

    /// Not an error yet: the column's type can be inferred.
    #[cold]
    pub(super) fn new_column() -> Self {
        Self(Box::new(Detail { cause: "a column has no type".into(), is_new_column: true, ..Detail::default() }))
    }

    #[cold]
    pub(super) fn misfit(value: &[u8], data_type: &DataType, why: &str) -> Self {
        Self::new(format!("{} does not fit {}: {why}", quote(value), types::name(data_type)))
    }

    pub(super) fn is_new_column(&self) -> bool {
        self.0.is_new_column
    }

    /// Called from the inside out, so that nested fields get a dotted path.
    #[cold]
    pub(super) fn in_column(mut self, name: &str) -> Self {
        self.0.column = Some(self.0.column.map_or_else(|| name.to_owned(), |inner| format!("{name}.{inner}")));
        self
    }

    pub(super) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub(super) fn into_cause(self) -> String {
        match self.0.column {
            Some(column) => format!("column `{}`: {}", column.escape_debug(), self.0.cause),
            None => self.0.cause,
        }
    }

    pub(super) fn into_error(mut self, record: RecordId) -> Error {
        let hint = self.0.hint.take();
        hint.into_iter().fold(Error::bad_record(record, self.into_cause()), Error::with_hint)
    }
}

impl From<jiter::JiterError> for Fault {
    #[cold]
    fn from(cause: jiter::JiterError) -> Self {
        Self::new(format!("malformed JSON: {} at byte {}", cause.error_type, cause.index))
    }
}

impl From<arrow_schema::ArrowError> for Fault {
    fn from(cause: arrow_schema::ArrowError) -> Self {
        Self::new(cause.to_string())
    }
}

/// The start of a value, safe to print on one line.
pub(super) fn quote(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * QUOTED_CHARS + 4)]);
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = chars.by_ref().take(QUOTED_CHARS).collect();
    if chars.next().is_some() { start + "..." } else { start }
}
