//! Text that is no part of a message, such as the value in a folder's name.

use arrow_array::ArrayRef;
use arrow_schema::DataType;

use super::{Column, Wire, scalar::Reading};
use crate::{Decoding, Format, fault::Fault, value::Value};

impl Decoding {
    /// Reads `text` as a CSV field of this type would be read, into an array of one. The error is the cause.
    pub fn parse_text(&self, text: &str, data_type: &DataType) -> Result<ArrayRef, String> {
        let mut reading = Reading::new(Wire::Unstated, true, self);
        reading.format = Format::TEXT_FIELDS;
        let mut column = Column::new(data_type, reading, 1);
        column.push_value(&Value::Text(text.into())).and_then(|()| column.finish()).map_err(Fault::into_cause)
    }
}
