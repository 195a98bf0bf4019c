//! The table's definition: Kudu's types for ours, the layout of a new table, and the changes that keep it current.

pub(crate) mod binding;
pub(crate) mod key_blocks;
pub(crate) mod mapping;
pub(crate) mod mirror;
mod new_table;
pub(crate) mod time_ranges;
