//! Values straight into Arrow columns: no document tree, and no allocation per cell.

mod binlog_form;
mod column;
mod connect_schema;
mod convert;
mod decimal;
mod encoded_bytes;
mod json_rows;
mod layout;
mod left_out;
mod placeholder;
mod rows;
mod scalar;
mod settings;
mod temporal;
mod widen;
mod written_time;

pub(crate) use self::{
    binlog_form::{BinlogForm, Labels},
    column::{Column, Values},
    connect_schema::{MAX_NODES, Node, decimal_type},
    decimal::{Decimal, bytes_to_text},
    layout::{ColumnSpec, DELETED, Layout, MAX_COLUMNS, Wire, is_wanted, respelled_key},
    placeholder::Placeholder,
    rows::{Rows, Stray, marked_op},
    scalar::{Reading, survives_a_double},
    settings::{BinaryMode, DateOrder, DecimalMode, Settings, TimeMode},
    temporal::from_nanoseconds,
};

/// The result of converting one value. The error says why it does not fit its column.
type Converted<T> = Result<T, &'static str>;

const OUT_OF_RANGE: &str = "it is out of range";

fn decode_hex(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = text.as_bytes().as_chunks::<2>() else { return None };
    for pair in pairs {
        let [high, low] = pair.map(|digit| char::from(digit).to_digit(16));
        out.push((high? << 4 | low?) as u8);
    }
    Some(())
}
