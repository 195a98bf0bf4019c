//! The calls of `MasterService`.

use std::collections::BTreeMap;

use anabranch_client_common::messages;
use bytes::Bytes;

use super::{ColumnSchema, Failure, RowOperations, Schema, SignedToken, Status};

messages! {
    MasterReply {
        "1" error: Option<Failure> = (message, optional),
    }
    Connected {
        "2" role: Option<i32> = (int32, optional),
        // Certificates, in DER.
        "3" authorities: Vec<Bytes> = (bytes = "bytes", repeated),
        "4" token: Option<SignedToken> = (message, optional),
        "5" masters: Vec<HostPort> = (message, repeated),
        "7" client_location: Option<String> = (string, optional),
        "8" cluster_id: Option<String> = (string, optional),
    }
    HostPort {
        "1" host: String = (string, required),
        "2" port: u32 = (uint32, required),
    }
    TableIdentifier {
        "1" id: Option<String> = (string, optional),
        "2" name: Option<String> = (string, optional),
    }
    AboutTable {
        "1" table: TableIdentifier = (message, required),
    }
    TableSchema {
        "2" schema: Option<Schema> = (message, optional),
        "3" replicas: Option<i32> = (int32, optional),
        "4" id: Option<String> = (string, optional),
        "5" partition_schema: Option<PartitionSchema> = (message, optional),
        "7" name: Option<String> = (string, optional),
        "8" token: Option<SignedToken> = (message, optional),
        "9" configs: BTreeMap<String, String> = (btree_map = "string, string"),
        "10" owner: Option<String> = (string, optional),
        "11" comment: Option<String> = (string, optional),
    }
    PartitionSchema {
        "1" hash: Vec<HashSchema> = (message, repeated),
        "2" range: Option<RangeSchema> = (message, optional),
        "5" custom_ranges: Vec<CustomRange> = (message, repeated),
    }
    ColumnIdentifier {
        "1" id: Option<i32> = (int32, optional),
        "2" name: Option<String> = (string, optional),
    }
    HashSchema {
        "1" columns: Vec<ColumnIdentifier> = (message, repeated),
        "2" buckets: i32 = (int32, required),
        "3" seed: Option<u32> = (uint32, optional),
    }
    RangeSchema {
        "1" columns: Vec<ColumnIdentifier> = (message, repeated),
    }
    CustomRange {
        "1" bounds: Option<RowOperations> = (message, optional),
        "2" hash: Vec<HashSchema> = (message, repeated),
    }
    FindTablets {
        "1" ids: Vec<String> = (string, repeated),
    }
    FoundTablets {
        "3" missing: Vec<MissingTablet> = (message, repeated),
    }
    MissingTablet {
        "2" status: Status = (message, required),
    }
    GetLocations {
        "1" table: TableIdentifier = (message, required),
        "3" start: Option<Bytes> = (bytes = "bytes", optional),
        "5" limit: Option<u32> = (uint32, optional),
        "7" interns_servers: Option<bool> = (bool, optional),
    }
    Locations {
        "2" tablets: Vec<TabletLocation> = (message, repeated),
        "4" servers: Vec<ServerInfo> = (message, repeated),
    }
    TabletLocation {
        "1" id: String = (string, required),
        "6" partition: Option<Partition> = (message, optional),
        "7" replicas: Vec<InternedReplica> = (message, repeated),
    }
    Partition {
        "1" buckets: Vec<i32> = (int32, repeated, packed = "false"),
        "2" start: Option<Bytes> = (bytes = "bytes", optional),
        "3" end: Option<Bytes> = (bytes = "bytes", optional),
    }
    InternedReplica {
        "1" server: u32 = (uint32, required),
        "2" role: i32 = (int32, required),
    }
    ServerInfo {
        "1" id: String = (string, required),
        "2" addresses: Vec<HostPort> = (message, repeated),
        "3" location: Option<String> = (string, optional),
    }
    TabletServers {
        "2" servers: Vec<ListedServer> = (message, repeated),
    }
    ListedServer {
        "1" instance: Instance = (message, required),
        "2" registration: Option<Registration> = (message, optional),
    }
    Instance {
        "1" id: String = (string, required),
    }
    Registration {
        "3" version: Option<String> = (string, optional),
        "5" started_at: Option<u64> = (uint64, optional),
    }
    CreateTable {
        "1" name: String = (string, required),
        "2" schema: Schema = (message, required),
        "4" replicas: Option<i32> = (int32, optional),
        "6" bounds: Option<RowOperations> = (message, optional),
        "7" partition_schema: Option<PartitionSchema> = (message, optional),
        "8" owner: Option<String> = (string, optional),
        "9" configs: BTreeMap<String, String> = (btree_map = "string, string"),
        "13" comment: Option<String> = (string, optional),
        "14" allows_no_range: Option<bool> = (bool, optional),
    }
    Progress {
        "3" is_done: Option<bool> = (bool, optional),
    }
    AlterTable {
        "1" table: TableIdentifier = (message, required),
        "2" steps: Vec<AlterStep> = (message, repeated),
        "4" schema: Option<Schema> = (message, optional),
        "10" comment: Option<String> = (string, optional),
    }
    AlterStep {
        "1" kind: Option<i32> = (int32, optional),
        "2" add_column: Option<AddColumn> = (message, optional),
        "3" drop_column: Option<DropColumn> = (message, optional),
        "5" add_range: Option<RangeStep> = (message, optional),
        "6" drop_range: Option<RangeStep> = (message, optional),
        "7" alter_column: Option<AlterColumn> = (message, optional),
    }
    AddColumn {
        "1" column: ColumnSchema = (message, required),
    }
    DropColumn {
        "1" name: String = (string, required),
    }
    AlterColumn {
        "1" delta: Option<ColumnDelta> = (message, optional),
    }
    ColumnDelta {
        "1" name: Option<String> = (string, optional),
        "2" new_name: Option<String> = (string, optional),
        "4" write_default: Option<Bytes> = (bytes = "bytes", optional),
        "5" removes_default: Option<bool> = (bool, optional),
        "6" encoding: Option<i32> = (int32, optional),
        "7" compression: Option<i32> = (int32, optional),
        "8" block_size: Option<i32> = (int32, optional),
        "9" comment: Option<String> = (string, optional),
        "10" is_immutable: Option<bool> = (bool, optional),
    }
    RangeStep {
        "1" bounds: Option<RowOperations> = (message, optional),
        "3" custom_hash: Option<CustomHash> = (message, optional),
    }
    CustomHash {
        "1" hash: Vec<HashSchema> = (message, repeated),
    }
    Tables {
        "2" tables: Vec<TableInfo> = (message, repeated),
    }
    TableInfo {
        "2" name: String = (string, required),
    }
}
