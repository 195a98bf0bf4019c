//! Why a message cannot be decoded.

use anabranch_api::{Error, RecordId, Shape, types};
use arrow_schema::DataType;

const QUOTED_CHARS: usize = 60;

/// Why a message cannot be decoded. It is boxed, so that results on the hot path stay one word wide.
#[derive(Debug)]
pub(crate) struct Fault(Box<Detail>);

#[derive(Debug, Default)]
struct Detail {
    column: Option<String>,
    /// The value that the cause is about.
    value: Option<String>,
    cause: String,
    /// Where malformed JSON goes wrong.
    byte: Option<usize>,
    hint: Option<String>,
    kind: Kind,
}

/// What the decoder does about a fault.
#[derive(Debug, Default)]
pub(crate) enum Kind {
    /// The record is bad.
    #[default]
    Bad,
    /// The table stops, since later records would fare no better.
    Blocking,
    /// Not an error yet: the column's type can be inferred.
    NewColumn,
    /// Not an error: an inferred column needs this wider type.
    Outgrown { column: usize, wider: DataType },
    /// The cause lies outside the record, as in an outage of the schema registry.
    Outside(Error),
}

impl Fault {
    #[cold]
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Detail { cause: cause.into(), ..Detail::default() }))
    }

    /// A fault that stops the table, with the way out.
    #[cold]
    pub(crate) fn blocking(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(cause).with_hint(hint).with_kind(Kind::Blocking)
    }

    #[cold]
    pub(crate) fn new_column() -> Self {
        Self::new("a column has no type").with_kind(Kind::NewColumn)
    }

    #[cold]
    pub(crate) fn mismatch(value: &[u8], data_type: &DataType, why: &str) -> Self {
        let mut fault = Self::new(format!("does not fit {}: {why}", types::name(data_type)));
        fault.0.value = Some(quote(value));
        fault
    }

    /// Takes the value out of the message if it may be one that `shape` keeps from a sink.
    pub(crate) fn without_hidden_value(mut self, shape: &Shape) -> Self {
        let path = self.0.column.as_deref().unwrap_or_default();
        // The column's own name may have dots, as the path of a nested field has.
        let is_hidden =
            path.match_indices('.').map(|(dot, _)| &path[..dot]).chain([path]).any(|name| shape.hides(name));
        if self.0.value.is_some() && !shape.in_sinks.is_empty() && is_hidden {
            self.0.value = Some("the value".into());
        }
        self
    }

    #[cold]
    pub(crate) fn appears_twice(column: &str) -> Self {
        Self::new("it appears twice").in_column(column)
    }

    #[cold]
    pub(crate) fn null_key(column: &str) -> Self {
        Self::new("the key is null or missing").in_column(column)
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.0.kind
    }

    pub(crate) fn with_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Called from the inside out, so that nested fields get a dotted path.
    #[cold]
    pub(crate) fn in_column(mut self, name: &str) -> Self {
        self.0.column = Some(self.0.column.map_or_else(|| name.to_owned(), |inner| format!("{name}.{inner}")));
        self
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// For a fault from a parser that began this far into the document.
    #[cold]
    pub(crate) fn after_bytes(mut self, bytes: usize) -> Self {
        self.0.byte = self.0.byte.map(|byte| byte + bytes);
        self
    }

    pub(crate) fn into_cause(self) -> String {
        let Detail { column, value, cause, byte, .. } = *self.0;
        let value = value.map(|value| value + " ").unwrap_or_default();
        let column = column.map(|column| format!("column `{}`: ", column.escape_debug())).unwrap_or_default();
        let byte = byte.map(|byte| format!(" at byte {byte}")).unwrap_or_default();
        format!("{column}{value}{cause}{byte}")
    }

    /// The error of a fault that stops its table, for a caller that has no table yet.
    pub(crate) fn into_failure(mut self) -> Option<Error> {
        let hint = self.0.hint.take().filter(|_| matches!(self.0.kind, Kind::Blocking))?;
        Some(Error::failed(self.into_cause()).with_hint(hint))
    }

    pub(crate) fn into_error(mut self, record: RecordId) -> Error {
        let hint = self.0.hint.take();
        let error = match std::mem::take(&mut self.0.kind) {
            Kind::Outside(error) => error,
            Kind::Blocking => Error::blocked(record, self.into_cause()),
            _ => Error::bad_record(record, self.into_cause()),
        };
        hint.into_iter().fold(error, Error::with_hint)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(error.message()).with_kind(Kind::Outside(error))
    }
}

impl From<jiter::JiterError> for Fault {
    #[cold]
    fn from(cause: jiter::JiterError) -> Self {
        let mut fault = Self::new(format!("malformed JSON: {}", cause.error_type));
        fault.0.byte = Some(cause.index);
        fault
    }
}

impl From<arrow_schema::ArrowError> for Fault {
    fn from(cause: arrow_schema::ArrowError) -> Self {
        Self::new(cause.to_string())
    }
}

/// The start of a value, safe to print on one line.
pub(crate) fn quote(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * QUOTED_CHARS + 4)]);
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = chars.by_ref().take(QUOTED_CHARS).collect();
    if chars.next().is_some() { start + "..." } else { start }
}
