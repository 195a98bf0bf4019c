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
mod lone_text;
mod placeholder;
mod rows;
mod scalar;
mod temporal;
mod widen;
mod written_time;

pub(crate) use self::{
    binlog_form::{BinlogForm, Labels},
    column::{Column, Values},
    connect_schema::{Node, decimal_type},
    decimal::{Decimal, bytes_to_text},
    layout::{ColumnSpec, DELETED, Layout, MAX_COLUMNS, Wire, is_wanted, respelled_key},
    placeholder::Placeholder,
    rows::{Rows, marked_op},
    scalar::survives_a_double,
    temporal::from_nanoseconds,
};
