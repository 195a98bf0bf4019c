//! A table's rows, with the types that the checkpoint or `columns` gives.

use std::sync::Arc;

use anabranch_api::{Error, Result, RowStream, types};
use anabranch_client_hbase::{Column, Row};
use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, Schema};

use crate::{
    format::{Format, decode, row_key::KeyCodec},
    layout::Layout,
    pages::Pages,
    sink::HBaseTable,
};

const PAGE_BYTES: std::ops::RangeInclusive<usize> = (64 << 10)..=(4 << 20);
/// The page that is being decoded, its batch, those that wait, and the reader's.
const PAGES_IN_MEMORY: usize = 5;

pub(crate) async fn all_rows(table: Arc<HBaseTable>, memory_bytes: usize) -> Result<RowStream> {
    let settings = &table.settings;
    let (record, cluster_id) = (table.load().await?.map(|state| state.record), table.cluster_id().await?);
    record.iter().try_for_each(|record| record.check_place(settings, cluster_id.as_deref()))?;
    record.iter().try_for_each(|record| record.check_settings(settings))?;
    let (sender, rows) = tokio::sync::mpsc::channel(2);
    let Some(info) = table.describe().await? else {
        let is_to_come = settings.create_table && !record.is_some_and(|record| record.has_rows);
        return if is_to_come { Ok(rows) } else { Err(table.missing()) };
    };
    let format = table.format(record.as_ref(), Some(&info));
    let layout = table.with_declared(record.map(|record| record.layout).unwrap_or_default())?;
    table.check_families(&layout, &info)?;
    let page_bytes = (memory_bytes / PAGES_IN_MEMORY).clamp(*PAGE_BYTES.start(), *PAGE_BYTES.end());
    tokio::spawn(async move {
        let pass = async {
            let mut pages = Pages::new(&table, layout.cells(), page_bytes);
            while let Some(page) = pages.next().await? {
                if layout.key.is_empty() {
                    return Err(table.types_unknown());
                }
                let batch = decode_page(&page, &layout, &format);
                let batch = batch.map_err(|error| error.context(format_args!("table `{}`", table.settings.name)))?;
                if sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        if let Err(error) = pass.await {
            let _ = sender.send(Err(error)).await;
        }
    });
    Ok(rows)
}

pub(crate) fn decode_page(rows: &[Row], layout: &Layout, format: &Format) -> Result<RecordBatch> {
    let codec = KeyCodec::new(layout.key.iter().map(|part| &part.data_type), format);
    let misfit = |row: &Row, what: String| {
        Error::failed(format!("row `{}`: {what}", shown(&row.key)))
            .with_hint("another writer has put it there, or `columns` gives another type than the table has")
    };
    let keys = rows
        .iter()
        .map(|row| codec.decode(&row.key).ok_or_else(|| misfit(row, "it is not a key of this table".into())));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let decode = |name: &str, cells: &[Option<&[u8]>], data_type: &DataType| -> Result<(Field, ArrayRef)> {
        let array = decode::column(cells, data_type, format.encoding).map_err(|index| {
            let bytes = shown(cells[index].unwrap_or_default());
            misfit(&rows[index], format!("`{name}` holds `{bytes}`, which is no {}", types::name(data_type)))
        })?;
        let is_raw_text = array.data_type() != data_type;
        Ok((if is_raw_text { types::raw_text(name) } else { Field::new(name, data_type.clone(), true) }, array))
    };
    let slot_column = |index: usize| {
        let slot = &layout.slots[index];
        let (cell, nulls): (Column, _) = (slot.cell(), format.nulls_of(&slot.data_type));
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

/// As HBase's shell shows bytes, and not too many.
pub(crate) fn shown(bytes: &[u8]) -> String {
    const MAX_BYTES: usize = 64;
    let text = bytes.iter().take(MAX_BYTES).map(|&byte| match byte {
        b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02X}"),
    });
    text.chain((bytes.len() > MAX_BYTES).then(|| "...".into())).collect()
}
