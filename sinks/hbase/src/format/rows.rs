//! Decodes scanned rows into a record batch.

use std::sync::Arc;

use anabranch_api::{Error, Result, types};
use anabranch_client_hbase::Row;
use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, Schema};

use super::{Format, decode, layout::Layout, row_key::KeyCodec};

pub(crate) fn decode_page(rows: &[Row], layout: &Layout, format: &Format) -> Result<RecordBatch> {
    let codec = KeyCodec::new(layout.key.iter().map(|part| &part.data_type), format);
    let mismatch = |row: &Row, what: String| {
        Error::failed(format!("row `{}`: {what}", shown(&row.key)))
            .with_hint("another writer has put it there, or `columns` gives another type than the table has")
    };
    let keys = rows
        .iter()
        .map(|row| codec.decode(&row.key).ok_or_else(|| mismatch(row, "it is not a key of this table".into())));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let decode = |name: &str, cells: &[Option<&[u8]>], data_type: &DataType| -> Result<(Field, ArrayRef)> {
        let array = decode::column(cells, data_type, format.encoding).map_err(|index| {
            let bytes = shown(cells[index].unwrap_or_default());
            mismatch(&rows[index], format!("`{name}` holds `{bytes}`, which is no {}", types::name(data_type)))
        })?;
        let is_raw_text = array.data_type() != data_type;
        Ok((if is_raw_text { types::raw_text(name) } else { Field::new(name, data_type.clone(), true) }, array))
    };
    let slot_column = |index: usize| {
        let slot = &layout.slots[index];
        let cell = slot.cell();
        let nulls = format.nulls_of(&slot.data_type);
        let cells = rows.iter().map(|row| nulls.unescape(&row.cell(&cell)?.value));
        decode(slot.field.as_ref().unwrap_or(&slot.column), &cells.collect::<Vec<_>>(), &slot.data_type)
    };
    let key_columns = layout.key.iter().enumerate().map(|(index, part)| {
        decode(&part.column, &keys.iter().map(|parts| Some(&*parts[index])).collect::<Vec<_>>(), &part.data_type)
    });
    let other_columns = layout.columns().into_iter().map(|slots| match &layout.slots[slots[0]] {
        slot if slot.field.is_none() => slot_column(slots[0]),
        slot => {
            let (fields, arrays): (Vec<_>, Vec<_>) = slots.into_iter().map(slot_column).collect::<Result<_>>()?;
            let family: ArrayRef = Arc::new(StructArray::try_new(fields.into(), arrays, None)?);
            Ok((Field::new(&slot.column, family.data_type().clone(), true), family))
        }
    });
    let (fields, arrays): (Vec<_>, Vec<_>) = key_columns.chain(other_columns).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// Prints the first bytes as HBase's shell does.
pub(crate) fn shown(bytes: &[u8]) -> String {
    const MAX_BYTES: usize = 64;
    let text = bytes.iter().take(MAX_BYTES).map(|&byte| match byte {
        b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02X}"),
    });
    text.chain((bytes.len() > MAX_BYTES).then(|| "...".into())).collect()
}
