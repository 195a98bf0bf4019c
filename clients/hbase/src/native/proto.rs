//! The fields of HBase's protobuf messages that we use. They are the same from 1.0 on.

use anabranch_client_common::messages;
use bytes::Bytes;

pub(super) const REGION_BY_NAME: i32 = 1;
pub(super) const APPEND: i32 = 0;
pub(super) const PUT: i32 = 2;
pub(super) const DELETE: i32 = 3;
pub(super) const SKIP_WAL: i32 = 1;
pub(super) const SYNC_WAL: i32 = 3;
pub(super) const PROCEDURE_RUNNING: i32 = 1;
pub(super) const TABLE_DISABLED: i32 = 1;

messages! {
    ServerName {
        "1" host: String = (string, required),
        "2" port: u32 = (uint32),
    }
    // The znodes of the master and of the server of `hbase:meta` both start with this field.
    ServerZnode {
        "1" server: ServerName = (message, required),
    }
    ClusterId {
        "1" id: String = (string, required),
    }

    UserInformation {
        "1" effective_user: String = (string, required),
    }
    ConnectionHeader {
        "1" user: Option<UserInformation> = (message, optional),
        "2" service: String = (string),
        "3" cell_block_codec: String = (string),
    }
    CellBlockMeta {
        "1" length: u32 = (uint32),
    }
    RequestHeader {
        "1" call_id: u32 = (uint32, required),
        "3" method: String = (string),
        "4" has_parameter: bool = (bool),
        "5" cell_block: Option<CellBlockMeta> = (message, optional),
        "7" timeout_ms: u32 = (uint32),
    }
    Exception {
        "1" class: String = (string),
        "2" trace: Bytes = (bytes = "bytes"),
    }
    ResponseHeader {
        "1" call_id: u32 = (uint32),
        "2" exception: Option<Exception> = (message, optional),
    }

    Pair {
        "1" name: Bytes = (bytes = "bytes", required),
        "2" value: Bytes = (bytes = "bytes", required),
    }
    TableName {
        "1" namespace: String = (string, required),
        "2" qualifier: String = (string, required),
    }
    TableState {
        "1" state: i32 = (int32),
    }
    RegionInfo {
        "1" id: u64 = (uint64),
        "3" start_key: Bytes = (bytes = "bytes"),
        "4" end_key: Bytes = (bytes = "bytes"),
        "5" is_offline: bool = (bool),
        "6" is_split: bool = (bool),
    }
    RegionSpecifier {
        "1" kind: i32 = (int32, required),
        "2" name: Bytes = (bytes = "bytes", required),
    }

    Column {
        "1" family: Bytes = (bytes = "bytes", required),
        "2" qualifiers: Vec<Bytes> = (bytes = "bytes", repeated),
    }
    Cell {
        "1" row: Bytes = (bytes = "bytes"),
        "2" family: Bytes = (bytes = "bytes"),
        "3" qualifier: Bytes = (bytes = "bytes"),
        "4" timestamp: i64 = (int64),
        "6" value: Bytes = (bytes = "bytes"),
    }
    RowResult {
        "1" cells: Vec<Cell> = (message, repeated),
    }
    Get {
        "1" row: Bytes = (bytes = "bytes", required),
        "2" columns: Vec<Column> = (message, repeated),
    }
    // The row is left out, since the server takes it from the cells.
    Mutation {
        "2" kind: i32 = (int32, required),
        "4" timestamp: i64 = (int64),
        "5" attributes: Vec<Pair> = (message, repeated),
        "6" durability: i32 = (int32),
        "8" cell_count: i32 = (int32),
    }
    Action {
        "1" index: u32 = (uint32, required),
        "2" mutation: Option<Mutation> = (message, optional),
        "3" get: Option<Get> = (message, optional),
    }
    RegionAction {
        "1" region: RegionSpecifier = (message, required),
        "3" actions: Vec<Action> = (message, repeated),
    }
    MultiRequest {
        "1" regions: Vec<RegionAction> = (message, repeated),
    }
    ActionResult {
        "1" index: u32 = (uint32),
        "2" result: Option<RowResult> = (message, optional),
        "3" exception: Option<Exception> = (message, optional),
    }
    RegionResult {
        "1" actions: Vec<ActionResult> = (message, repeated),
        "2" exception: Option<Exception> = (message, optional),
    }
    MultiResponse {
        "1" regions: Vec<RegionResult> = (message, repeated),
    }

    TimeRange {
        "1" from: i64 = (int64, required),
        "2" before: i64 = (int64, required),
    }
    Scan {
        "1" columns: Vec<Column> = (message, repeated),
        "2" attributes: Vec<Pair> = (message, repeated),
        "3" start_row: Bytes = (bytes = "bytes"),
        "4" stop_row: Bytes = (bytes = "bytes"),
        "6" time_range: Option<TimeRange> = (message, optional),
        "8" cache_blocks: bool = (bool, required),
        "10" max_result_bytes: u64 = (uint64),
    }
    ScanRequest {
        "1" region: RegionSpecifier = (message, required),
        "2" scan: Scan = (message, required),
        "4" max_rows: u32 = (uint32),
        "5" close_scanner: bool = (bool),
    }
    ScanResponse {
        "5" results: Vec<RowResult> = (message, repeated),
    }

    FamilySchema {
        "1" name: Bytes = (bytes = "bytes", required),
        "2" attributes: Vec<Pair> = (message, repeated),
    }
    TableSchema {
        "1" name: TableName = (message, required),
        "2" attributes: Vec<Pair> = (message, repeated),
        "3" families: Vec<FamilySchema> = (message, repeated),
    }
    GetTableDescriptorsRequest {
        "1" names: Vec<TableName> = (message, repeated),
    }
    GetTableDescriptorsResponse {
        "1" schemas: Vec<TableSchema> = (message, repeated),
    }
    GetNamespaceDescriptorRequest {
        "1" name: String = (string, required),
    }
    CreateTableRequest {
        "1" schema: TableSchema = (message, required),
        "2" split_keys: Vec<Bytes> = (bytes = "bytes", repeated),
    }
    Procedure {
        "1" id: u64 = (uint64, required),
    }
    GenericException {
        "1" class: String = (string),
        "2" message: String = (string),
    }
    ForeignException {
        "2" cause: GenericException = (message, required),
    }
    ProcedureResult {
        "1" state: i32 = (int32),
        "5" exception: Option<ForeignException> = (message, optional),
    }
}

impl From<Exception> for crate::Error {
    fn from(exception: Exception) -> Self {
        Self::exception(&exception.class, &String::from_utf8_lossy(&exception.trace))
    }
}

impl From<&crate::TableName> for TableName {
    fn from(name: &crate::TableName) -> Self {
        Self { namespace: name.namespace.clone(), qualifier: name.qualifier.clone() }
    }
}

impl RegionSpecifier {
    pub(super) fn named(name: Bytes) -> Self {
        Self { kind: REGION_BY_NAME, name }
    }
}

/// One entry for each family, in which no qualifier stands for all.
pub(super) fn columns(columns: &[crate::Column]) -> Vec<Column> {
    let mut families = std::collections::BTreeMap::<_, Vec<_>>::new();
    for column in columns {
        families.entry(column.family.clone()).or_default().push(column.qualifier.clone());
    }
    let entry = |(family, qualifiers): (_, Vec<_>)| Column {
        family,
        qualifiers: qualifiers.into_iter().collect::<Option<_>>().unwrap_or_default(),
    };
    families.into_iter().map(entry).collect()
}

/// The rows of a reply, which a server may put into the cell block or into the protobuf.
pub(super) fn rows(inline: impl Iterator<Item = RowResult>, block: Bytes) -> crate::Result<Vec<crate::Row>> {
    let mut rows = crate::decode_rows(block).ok_or_else(|| crate::Error::transient("a reply has a malformed cell"))?;
    for Cell { row, family, qualifier, timestamp, value } in inline.flat_map(|result| result.cells) {
        crate::key_value::push_cell(&mut rows, row, crate::StoredCell { family, qualifier, timestamp, value });
    }
    Ok(rows)
}
