//! Appends a [`Value`] to a column, and converts it if it is of another kind.

use std::borrow::Cow;

use arrow_array::ArrayRef;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Converted,
    column::{Column, Values},
    layout::Wire,
    scalar::{Token, UNKNOWN_SCALE, UNKNOWN_UNIT},
    temporal::{TOO_PRECISE, ZERO_DATE},
};
use crate::{
    fault::Fault,
    value::{Value, non_finite_name},
};

impl Column {
    #[inline]
    pub(crate) fn push_value(&mut self, value: &Value<'_>) -> Result<(), Fault> {
        let row = self.len();
        match (&mut self.values, value) {
            (_, Value::Null) => {
                self.push_null();
                return Ok(());
            }
            (_, Value::Json(json)) => return self.push_json(json),
            (Values::Text(values), Value::Text(text)) if self.reading.wire.keeps_text() => values.append_value(text),
            (Values::Integer(values), Value::Integer(number)) => match self.reading.count(*number, &self.data_type) {
                Ok(number) => values.push(number),
                Err(why) => return Err(self.mismatch(&value.to_json(), why)),
            },
            (Values::Float(values), Value::Float(value)) => values.push(*value),
            (Values::Double(values), Value::Double(value)) => values.push(*value),
            (Values::Binary { values, .. }, Value::Bytes(bytes)) => values.append_value(bytes),
            (Values::List { lengths, elements, .. }, Value::List(items)) => {
                items.iter().try_for_each(|item| elements.push_value(item))?;
                lengths.push(items.len());
            }
            (Values::Map { lengths, keys, values, .. }, Value::Record(entries)) => {
                for (key, value) in entries.iter() {
                    keys.append_value(key);
                    values.push_value(value)?;
                }
                lengths.push(entries.fields.len());
            }
            (Values::Row { fields, columns }, Value::Record(members)) => {
                for (name, value) in members.iter() {
                    let index = Self::member_index(fields, columns, name, row)?;
                    columns[index].push_value(value).map_err(|fault| fault.in_column(name))?;
                }
                columns.iter_mut().filter(|column| column.len() == row).for_each(Self::push_null);
            }
            _ => return self.push_converted(value).map_err(|why| self.mismatch(&value.to_json(), why)),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Whether two values are one value of this column, such as `1.0` and `1`.
    pub(crate) fn reads_alike(&self, first: &Value<'_>, second: &Value<'_>) -> bool {
        first == second || self.read(first) == self.read(second)
    }

    /// The value as this column would hold it, in an array of its own. `None` if it does not fit.
    pub(crate) fn read(&self, value: &Value<'_>) -> Option<ArrayRef> {
        let mut column = Self::new(&self.data_type, self.reading.clone(), 1);
        column.push_value(value).ok()?;
        column.finish().ok()
    }

    /// Converts a value to the column's type. A number is converted by way of its digits, so the result is exact or an
    /// error.
    fn push_converted(&mut self, value: &Value<'_>) -> Converted<()> {
        let mut push_float = |wide: f64, digits: String| {
            self.push_token(non_finite_name(wide).map_or(Token::Number(digits.as_bytes()), Token::Text))
        };
        match value {
            Value::Float(value) => push_float((*value).into(), format!("{value:?}")),
            Value::Double(value) => push_float(*value, format!("{value:?}")),
            Value::Text(text) => self.push_token(Token::Text(text)),
            Value::Boolean(value) => self.push_token(Token::Boolean(*value)),
            Value::Integer(value) => self.push_token(Token::Number(itoa::Buffer::new().format(*value).as_bytes())),
            Value::Digits(digits) => self.push_token(Token::Number(digits.as_bytes())),
            Value::Bytes(bytes) => self.push_token(Token::Text(&BASE64_STANDARD.encode(bytes))),
            nested => self.push_token(Token::Nested(nested)),
        }
    }

    /// A token that does not fit leaves the column as it was.
    #[inline]
    pub(super) fn push_token(&mut self, token: Token<'_>) -> Converted<()> {
        match self.convert(token) {
            Ok(()) => self.nulls.append_non_null(),
            Err(ZERO_DATE) if self.reading.format.has_events() || self.reading.wire != Wire::Unstated => {
                self.push_null();
            }
            Err(why) => return Err(why),
        }
        Ok(())
    }

    /// The error for a value that does not fit the column. `shown` is the value as JSON.
    #[cold]
    pub(crate) fn mismatch(&self, shown: &[u8], why: &'static str) -> Fault {
        let fault = Fault::mismatch(shown, &self.data_type, why);
        if why == TOO_PRECISE {
            return fault.with_hint(
                "to keep every digit, list the column in `columns` as `string` if it is text, and else as `bigint`, \
                 with a new table if this one exists",
            );
        }
        if !self.reading.is_guessed() || matches!(why, UNKNOWN_SCALE | UNKNOWN_UNIT) {
            return fault;
        }
        fault.with_hint(
            "earlier values gave the column this type; state it in `columns`, with a new table if this one exists",
        )
    }

    #[inline]
    fn convert(&mut self, token: Token<'_>) -> Converted<()> {
        let reading = &self.reading;
        let restored;
        let token = match (&reading.wire, token) {
            (Wire::Binlog(form), Token::Text(text)) => {
                restored = form.restore(text)?;
                Token::Text(&restored)
            }
            _ => token,
        };
        match &mut self.values {
            Values::Integer(values) => values.push(reading.integer(token, &self.data_type)?),
            Values::Boolean(values) => values.append(reading.boolean(token)?),
            Values::Float(values) => values.push(reading.float(token)?),
            Values::Double(values) => values.push(reading.float(token)?),
            Values::Decimal { unscaled, precision, scale } => {
                unscaled.push(reading.decimal(token, *precision, *scale)?);
            }
            // Any other value is kept as its JSON text, which loses nothing.
            Values::Text(values) => match (reading.decimal_text(token), token) {
                (Some(digits), _) => values.append_value(digits?),
                (None, Token::Text(text)) => values.append_value(text),
                (None, Token::Boolean(value)) => values.append_value(if value { "true" } else { "false" }),
                (None, Token::Number(digits)) => values.append_value(utf8(digits)?),
                (None, Token::Nested(value)) => values.append_value(utf8(&without_spacing(&value.to_json()))?),
            },
            Values::Binary { values, scratch } => {
                let Token::Text(text) = token else { return Err("it is not a base64 string") };
                scratch.clear();
                reading.bytes(text, scratch)?;
                values.append_value(scratch);
            }
            Values::List { .. } => return Err("it is not an array"),
            Values::Map { .. } | Values::Row { .. } => return Err("it is not an object"),
        }
        Ok(())
    }
}

fn utf8(bytes: &[u8]) -> Converted<&str> {
    str::from_utf8(bytes).map_err(|_| "it is not valid UTF-8")
}

/// Removes the whitespace outside strings, so that equal values give equal text however their file was indented.
fn without_spacing(json: &[u8]) -> Cow<'_, [u8]> {
    if !json.iter().any(u8::is_ascii_whitespace) {
        return json.into();
    }
    let mut in_string = false;
    let mut is_escaped = false;
    let kept = json.iter().filter(|&&byte| {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    kept.copied().collect()
}
