//! The calls of `TabletServerService`.

use bytes::Bytes;
use prost::Message;

use super::{ColumnSchema, Failure, RowOperations, Schema, SignedToken, Status};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Write {
    #[prost(string, required, tag = "1")]
    pub(crate) tablet_id: String,
    #[prost(message, optional, tag = "2")]
    pub(crate) schema: Option<Schema>,
    #[prost(message, optional, tag = "3")]
    pub(crate) operations: Option<RowOperations>,
    #[prost(fixed64, optional, tag = "5")]
    pub(crate) propagated_timestamp: Option<u64>,
    #[prost(message, optional, tag = "6")]
    pub(crate) token: Option<SignedToken>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Written {
    #[prost(message, optional, tag = "1")]
    pub(crate) error: Option<Failure>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) row_errors: Vec<RowError>,
    #[prost(fixed64, optional, tag = "3")]
    pub(crate) timestamp: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RowError {
    #[prost(int32, required, tag = "1")]
    pub(crate) row: i32,
    #[prost(message, required, tag = "2")]
    pub(crate) status: Status,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Scan {
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub(crate) scanner_id: Option<Bytes>,
    #[prost(message, optional, tag = "2")]
    pub(crate) new_scan: Option<NewScan>,
    #[prost(uint32, optional, tag = "3")]
    pub(crate) sequence: Option<u32>,
    #[prost(uint32, optional, tag = "4")]
    pub(crate) batch_bytes: Option<u32>,
    #[prost(bool, optional, tag = "5")]
    pub(crate) closes: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NewScan {
    #[prost(string, required, tag = "1")]
    pub(crate) tablet_id: String,
    #[prost(uint64, optional, tag = "2")]
    pub(crate) limit: Option<u64>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) columns: Vec<ColumnSchema>,
    #[prost(int32, optional, tag = "5")]
    pub(crate) read_mode: Option<i32>,
    #[prost(fixed64, optional, tag = "6")]
    pub(crate) timestamp: Option<u64>,
    #[prost(fixed64, optional, tag = "7")]
    pub(crate) propagated_timestamp: Option<u64>,
    #[prost(bytes = "bytes", optional, tag = "8")]
    pub(crate) start_key: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "9")]
    pub(crate) stop_key: Option<Bytes>,
    #[prost(bool, optional, tag = "10")]
    pub(crate) caches_blocks: Option<bool>,
    #[prost(int32, optional, tag = "11")]
    pub(crate) order_mode: Option<i32>,
    #[prost(bytes = "bytes", optional, tag = "12")]
    pub(crate) last_key: Option<Bytes>,
    #[prost(message, repeated, tag = "13")]
    pub(crate) predicates: Vec<Predicate>,
    #[prost(uint64, optional, tag = "14")]
    pub(crate) format_flags: Option<u64>,
    #[prost(message, optional, tag = "15")]
    pub(crate) token: Option<SignedToken>,
    #[prost(fixed64, optional, tag = "16")]
    pub(crate) start_timestamp: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Predicate {
    #[prost(string, optional, tag = "1")]
    pub(crate) column: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub(crate) in_list: Option<InList>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct InList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub(crate) values: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Scanned {
    #[prost(message, optional, tag = "1")]
    pub(crate) error: Option<Failure>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub(crate) scanner_id: Option<Bytes>,
    #[prost(bool, optional, tag = "3")]
    pub(crate) has_more: Option<bool>,
    #[prost(message, optional, tag = "5")]
    pub(crate) block: Option<ColumnarBlock>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub(crate) last_key: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ColumnarBlock {
    #[prost(message, repeated, tag = "1")]
    pub(crate) columns: Vec<ColumnSidecars>,
    #[prost(int64, optional, tag = "2")]
    pub(crate) rows: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ColumnSidecars {
    #[prost(int32, optional, tag = "1")]
    pub(crate) data: Option<i32>,
    #[prost(int32, optional, tag = "2")]
    pub(crate) variable_data: Option<i32>,
    #[prost(int32, optional, tag = "3")]
    pub(crate) non_null: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Checksum {
    #[prost(message, required, tag = "1")]
    pub(crate) new_scan: NewScan,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Checksummed {
    #[prost(message, optional, tag = "1")]
    pub(crate) error: Option<Failure>,
    #[prost(fixed64, optional, tag = "5")]
    pub(crate) timestamp: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct KeepAlive {
    #[prost(bytes = "bytes", required, tag = "1")]
    pub(crate) scanner_id: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SplitKeyRange {
    #[prost(string, required, tag = "1")]
    pub(crate) tablet_id: String,
    #[prost(uint64, required, tag = "4")]
    pub(crate) target_bytes: u64,
    #[prost(message, optional, tag = "6")]
    pub(crate) token: Option<SignedToken>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct KeyRanges {
    #[prost(message, optional, tag = "1")]
    pub(crate) error: Option<Failure>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) ranges: Vec<KeyRange>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct KeyRange {
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub(crate) start: Option<Bytes>,
}
