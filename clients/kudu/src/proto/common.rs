//! Messages that masters and tablet servers share.

use anabranch_client_common::messages;
use bytes::Bytes;

messages! {
    Empty {}
    Failure {
        "1" code: i32 = (int32, required),
        "2" status: Status = (message, required),
    }
    Status {
        "1" code: i32 = (int32, required),
        "2" message: Option<Bytes> = (bytes = "bytes", optional),
    }
    SignedToken {
        "1" data: Option<Bytes> = (bytes = "bytes", optional),
        "2" signature: Option<Bytes> = (bytes = "bytes", optional),
        "3" signing_key: Option<i64> = (int64, optional),
    }
    Schema {
        "1" columns: Vec<ColumnSchema> = (message, repeated),
    }
    ColumnSchema {
        "1" id: Option<u32> = (uint32, optional),
        "2" name: String = (string, required),
        "3" data_type: i32 = (int32, required),
        "4" is_key: Option<bool> = (bool, optional),
        "5" is_nullable: Option<bool> = (bool, optional),
        "6" read_default: Option<Bytes> = (bytes = "bytes", optional),
        "7" write_default: Option<Bytes> = (bytes = "bytes", optional),
        "8" encoding: Option<i32> = (int32, optional),
        "9" compression: Option<i32> = (int32, optional),
        "10" block_size: Option<i32> = (int32, optional),
        "11" attributes: Option<TypeAttributes> = (message, optional),
        "12" comment: Option<String> = (string, optional),
        "13" is_immutable: Option<bool> = (bool, optional),
        "14" is_auto_incrementing: Option<bool> = (bool, optional),
    }
    TypeAttributes {
        "1" precision: Option<i32> = (int32, optional),
        "2" scale: Option<i32> = (int32, optional),
        "3" length: Option<i32> = (int32, optional),
    }
    RowOperations {
        "2" rows: Option<Bytes> = (bytes = "bytes", optional),
        "3" indirect_data: Option<Bytes> = (bytes = "bytes", optional),
    }
    ServerClock {
        "1" timestamp: Option<u64> = (fixed64, optional),
    }
    GetFlags {
        "3" names: Vec<String> = (string, repeated),
    }
    Flags {
        "1" flags: Vec<Flag> = (message, repeated),
    }
    Flag {
        "1" name: Option<String> = (string, optional),
        "2" value: Option<String> = (string, optional),
    }
}
