//! A region server's clock, read from the reply to an append.

use super::{NativeClient, multi::Write, proto};
use crate::{
    Cell, Column, Error, Mutation, MutationKind, Result, TableName,
    model::{CLOCK_QUALIFIER, TTL_ATTRIBUTE, clock_row},
};

/// The timestamp that makes the server use its own time.
const SERVER_TIME: i64 = i64::MAX;
/// A negative time to live. With 0, the cell would be visible for the rest of its millisecond.
const EXPIRED_MS: i64 = -60_000;

impl NativeClient {
    /// Appends a cell that has expired before it is stored, but which the reply still holds with its timestamp. It
    /// bypasses the write-ahead log, because replication might copy it to a peer cluster without its time to live.
    pub(super) async fn read_clock(&self, table: &TableName, family: &str) -> Result<i64> {
        let row = clock_row();
        let column = Column::new(family, Some(CLOCK_QUALIFIER));
        let cells = [Cell { column: &column, value: &[] }];
        let mutation = Mutation { row: &row, kind: MutationKind::Put, timestamp: SERVER_TIME, cells: &cells };
        let ttl = proto::Pair { name: TTL_ATTRIBUTE.into(), value: EXPIRED_MS.to_be_bytes().to_vec().into() };
        let append = Write { mutation: &mutation, kind: proto::APPEND, durability: proto::SKIP_WAL, ttl: Some(&ttl) };
        let rows = self.multi(table, &[append]).await?;
        let stamped = rows.first().and_then(|row| row.cell(&column));
        stamped.map(|cell| cell.timestamp).ok_or_else(|| Error::transient("the reply to an append has no cell"))
    }
}
