//! The calls of `TabletServerService`.

use anabranch_client_common::messages;
use bytes::Bytes;

use super::{ColumnSchema, Failure, RowOperations, Schema, SignedToken, Status};

messages! {
    Write {
        "1" tablet_id: String = (string, required),
        "2" schema: Option<Schema> = (message, optional),
        "3" operations: Option<RowOperations> = (message, optional),
        "5" propagated_timestamp: Option<u64> = (fixed64, optional),
        "6" token: Option<SignedToken> = (message, optional),
    }
    Written {
        "1" error: Option<Failure> = (message, optional),
        "2" row_errors: Vec<RowError> = (message, repeated),
        "3" timestamp: Option<u64> = (fixed64, optional),
    }
    RowError {
        "1" row: i32 = (int32, required),
        "2" status: Status = (message, required),
    }
    Scan {
        "1" scanner_id: Option<Bytes> = (bytes = "bytes", optional),
        "2" new_scan: Option<NewScan> = (message, optional),
        "3" sequence: Option<u32> = (uint32, optional),
        "4" batch_bytes: Option<u32> = (uint32, optional),
        "5" closes: Option<bool> = (bool, optional),
    }
    NewScan {
        "1" tablet_id: String = (string, required),
        "2" limit: Option<u64> = (uint64, optional),
        "4" columns: Vec<ColumnSchema> = (message, repeated),
        "5" read_mode: Option<i32> = (int32, optional),
        "6" timestamp: Option<u64> = (fixed64, optional),
        "7" propagated_timestamp: Option<u64> = (fixed64, optional),
        "8" start_key: Option<Bytes> = (bytes = "bytes", optional),
        "9" stop_key: Option<Bytes> = (bytes = "bytes", optional),
        "10" caches_blocks: Option<bool> = (bool, optional),
        "11" order_mode: Option<i32> = (int32, optional),
        "12" last_key: Option<Bytes> = (bytes = "bytes", optional),
        "13" predicates: Vec<Predicate> = (message, repeated),
        "14" format_flags: Option<u64> = (uint64, optional),
        "15" token: Option<SignedToken> = (message, optional),
        "16" start_timestamp: Option<u64> = (fixed64, optional),
    }
    Predicate {
        "1" column: Option<String> = (string, optional),
        "5" in_list: Option<InList> = (message, optional),
    }
    InList {
        "1" values: Vec<Bytes> = (bytes = "bytes", repeated),
    }
    Scanned {
        "1" error: Option<Failure> = (message, optional),
        "2" scanner_id: Option<Bytes> = (bytes = "bytes", optional),
        "3" has_more: Option<bool> = (bool, optional),
        "5" block: Option<ColumnarBlock> = (message, optional),
        "7" last_key: Option<Bytes> = (bytes = "bytes", optional),
    }
    ColumnarBlock {
        "1" columns: Vec<ColumnSidecars> = (message, repeated),
        "2" rows: Option<i64> = (int64, optional),
    }
    ColumnSidecars {
        "1" data: Option<i32> = (int32, optional),
        "2" variable_data: Option<i32> = (int32, optional),
        "3" non_null: Option<i32> = (int32, optional),
    }
    Checksum {
        "1" new_scan: NewScan = (message, required),
        "4" batch_bytes: u32 = (uint32, required),
        "5" closes: bool = (bool, required),
    }
    Checksummed {
        "1" error: Option<Failure> = (message, optional),
        "5" timestamp: Option<u64> = (fixed64, optional),
    }
    KeepAlive {
        "1" scanner_id: Bytes = (bytes = "bytes", required),
    }
    SplitKeyRange {
        "1" tablet_id: String = (string, required),
        "4" target_bytes: u64 = (uint64, required),
        "6" token: Option<SignedToken> = (message, optional),
    }
    KeyRanges {
        "1" error: Option<Failure> = (message, optional),
        "2" ranges: Vec<KeyRange> = (message, repeated),
    }
    KeyRange {
        "1" start: Option<Bytes> = (bytes = "bytes", optional),
    }
}
