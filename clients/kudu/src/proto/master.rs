//! The calls of `MasterService`.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::{ColumnSchema, Failure, RowOperations, Schema, SignedToken, Status};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct MasterReply {
    #[prost(message, optional, tag = "1")]
    pub(crate) error: Option<Failure>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Connected {
    #[prost(int32, optional, tag = "2")]
    pub(crate) role: Option<i32>,
    /// Certificates, in DER.
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub(crate) authorities: Vec<Bytes>,
    #[prost(message, optional, tag = "4")]
    pub(crate) token: Option<SignedToken>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) masters: Vec<HostPort>,
    #[prost(string, optional, tag = "7")]
    pub(crate) client_location: Option<String>,
    #[prost(string, optional, tag = "8")]
    pub(crate) cluster_id: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct HostPort {
    #[prost(string, required, tag = "1")]
    pub(crate) host: String,
    #[prost(uint32, required, tag = "2")]
    pub(crate) port: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TableIdentifier {
    #[prost(string, optional, tag = "1")]
    pub(crate) id: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub(crate) name: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AboutTable {
    #[prost(message, required, tag = "1")]
    pub(crate) table: TableIdentifier,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TableSchema {
    #[prost(message, optional, tag = "2")]
    pub(crate) schema: Option<Schema>,
    #[prost(int32, optional, tag = "3")]
    pub(crate) replicas: Option<i32>,
    #[prost(string, optional, tag = "4")]
    pub(crate) id: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub(crate) partition_schema: Option<PartitionSchema>,
    #[prost(string, optional, tag = "7")]
    pub(crate) name: Option<String>,
    #[prost(message, optional, tag = "8")]
    pub(crate) token: Option<SignedToken>,
    #[prost(btree_map = "string, string", tag = "9")]
    pub(crate) configs: BTreeMap<String, String>,
    #[prost(string, optional, tag = "10")]
    pub(crate) owner: Option<String>,
    #[prost(string, optional, tag = "11")]
    pub(crate) comment: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct PartitionSchema {
    #[prost(message, repeated, tag = "1")]
    pub(crate) hash: Vec<HashSchema>,
    #[prost(message, optional, tag = "2")]
    pub(crate) range: Option<RangeSchema>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) custom_ranges: Vec<CustomRange>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ColumnIdentifier {
    #[prost(int32, optional, tag = "1")]
    pub(crate) id: Option<i32>,
    #[prost(string, optional, tag = "2")]
    pub(crate) name: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct HashSchema {
    #[prost(message, repeated, tag = "1")]
    pub(crate) columns: Vec<ColumnIdentifier>,
    #[prost(int32, required, tag = "2")]
    pub(crate) buckets: i32,
    #[prost(uint32, optional, tag = "3")]
    pub(crate) seed: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RangeSchema {
    #[prost(message, repeated, tag = "1")]
    pub(crate) columns: Vec<ColumnIdentifier>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CustomRange {
    #[prost(message, optional, tag = "1")]
    pub(crate) bounds: Option<RowOperations>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) hash: Vec<HashSchema>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FindTablets {
    #[prost(string, repeated, tag = "1")]
    pub(crate) ids: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FoundTablets {
    #[prost(message, repeated, tag = "3")]
    pub(crate) missing: Vec<MissingTablet>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct MissingTablet {
    #[prost(message, required, tag = "2")]
    pub(crate) status: Status,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GetLocations {
    #[prost(message, required, tag = "1")]
    pub(crate) table: TableIdentifier,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub(crate) start: Option<Bytes>,
    #[prost(uint32, optional, tag = "5")]
    pub(crate) limit: Option<u32>,
    #[prost(bool, optional, tag = "7")]
    pub(crate) interns_servers: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Locations {
    #[prost(message, repeated, tag = "2")]
    pub(crate) tablets: Vec<TabletLocation>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) servers: Vec<ServerInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TabletLocation {
    #[prost(string, required, tag = "1")]
    pub(crate) id: String,
    #[prost(message, optional, tag = "6")]
    pub(crate) partition: Option<Partition>,
    #[prost(message, repeated, tag = "7")]
    pub(crate) replicas: Vec<InternedReplica>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Partition {
    #[prost(int32, repeated, packed = "false", tag = "1")]
    pub(crate) buckets: Vec<i32>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub(crate) start: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub(crate) end: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct InternedReplica {
    #[prost(uint32, required, tag = "1")]
    pub(crate) server: u32,
    #[prost(int32, required, tag = "2")]
    pub(crate) role: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ServerInfo {
    #[prost(string, required, tag = "1")]
    pub(crate) id: String,
    #[prost(message, repeated, tag = "2")]
    pub(crate) addresses: Vec<HostPort>,
    #[prost(string, optional, tag = "3")]
    pub(crate) location: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TabletServers {
    #[prost(message, repeated, tag = "2")]
    pub(crate) servers: Vec<ListedServer>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ListedServer {
    #[prost(message, required, tag = "1")]
    pub(crate) instance: Instance,
    #[prost(message, optional, tag = "2")]
    pub(crate) registration: Option<Registration>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Instance {
    #[prost(string, required, tag = "1")]
    pub(crate) id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Registration {
    #[prost(string, optional, tag = "3")]
    pub(crate) version: Option<String>,
    #[prost(uint64, optional, tag = "5")]
    pub(crate) started_at: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CreateTable {
    #[prost(string, required, tag = "1")]
    pub(crate) name: String,
    #[prost(message, required, tag = "2")]
    pub(crate) schema: Schema,
    #[prost(int32, optional, tag = "4")]
    pub(crate) replicas: Option<i32>,
    #[prost(message, optional, tag = "6")]
    pub(crate) bounds: Option<RowOperations>,
    #[prost(message, optional, tag = "7")]
    pub(crate) partition_schema: Option<PartitionSchema>,
    #[prost(string, optional, tag = "8")]
    pub(crate) owner: Option<String>,
    #[prost(btree_map = "string, string", tag = "9")]
    pub(crate) configs: BTreeMap<String, String>,
    #[prost(string, optional, tag = "13")]
    pub(crate) comment: Option<String>,
    #[prost(bool, optional, tag = "14")]
    pub(crate) allows_no_range: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Progress {
    #[prost(bool, optional, tag = "3")]
    pub(crate) is_done: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AlterTable {
    #[prost(message, required, tag = "1")]
    pub(crate) table: TableIdentifier,
    #[prost(message, repeated, tag = "2")]
    pub(crate) steps: Vec<AlterStep>,
    #[prost(message, optional, tag = "4")]
    pub(crate) schema: Option<Schema>,
    #[prost(string, optional, tag = "10")]
    pub(crate) comment: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AlterStep {
    #[prost(int32, optional, tag = "1")]
    pub(crate) kind: Option<i32>,
    #[prost(message, optional, tag = "2")]
    pub(crate) add_column: Option<AddColumn>,
    #[prost(message, optional, tag = "3")]
    pub(crate) drop_column: Option<DropColumn>,
    #[prost(message, optional, tag = "5")]
    pub(crate) add_range: Option<RangeStep>,
    #[prost(message, optional, tag = "6")]
    pub(crate) drop_range: Option<RangeStep>,
    #[prost(message, optional, tag = "7")]
    pub(crate) alter_column: Option<AlterColumn>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AddColumn {
    #[prost(message, required, tag = "1")]
    pub(crate) column: ColumnSchema,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct DropColumn {
    #[prost(string, required, tag = "1")]
    pub(crate) name: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AlterColumn {
    #[prost(message, optional, tag = "1")]
    pub(crate) delta: Option<ColumnDelta>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ColumnDelta {
    #[prost(string, optional, tag = "1")]
    pub(crate) name: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub(crate) new_name: Option<String>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub(crate) write_default: Option<Bytes>,
    #[prost(bool, optional, tag = "5")]
    pub(crate) removes_default: Option<bool>,
    #[prost(int32, optional, tag = "6")]
    pub(crate) encoding: Option<i32>,
    #[prost(int32, optional, tag = "7")]
    pub(crate) compression: Option<i32>,
    #[prost(int32, optional, tag = "8")]
    pub(crate) block_size: Option<i32>,
    #[prost(string, optional, tag = "9")]
    pub(crate) comment: Option<String>,
    #[prost(bool, optional, tag = "10")]
    pub(crate) is_immutable: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RangeStep {
    #[prost(message, optional, tag = "1")]
    pub(crate) bounds: Option<RowOperations>,
    #[prost(message, optional, tag = "3")]
    pub(crate) custom_hash: Option<CustomHash>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CustomHash {
    #[prost(message, repeated, tag = "1")]
    pub(crate) hash: Vec<HashSchema>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Tables {
    #[prost(message, repeated, tag = "2")]
    pub(crate) tables: Vec<TableInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TableInfo {
    #[prost(string, required, tag = "2")]
    pub(crate) name: String,
}
