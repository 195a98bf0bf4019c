//! A region server's clock, read from the reply to an append.

use super::{NativeClient, multi::Action, proto};
use crate::{
    Cell, Column, Error, Mutation, MutationKind, Result, TableName, key_value,
    model::{CLOCK_QUALIFIER, TTL_ATTRIBUTE, clock_row},
};

/// The timestamp that makes the server use its own time.
const SERVER_TIME: i64 = i64::MAX;
/// A negative time to live. With 0, the cell would be visible for the rest of its millisecond.
const EXPIRED_MS: i64 = -60_000;

/// An append whose cell has expired before it is stored, but which the reply still holds with its timestamp. It
/// bypasses the write-ahead log, because replication might copy it to a peer cluster without its time to live.
struct Append<'a>(Mutation<'a>);

impl Action for Append<'_> {
    fn row(&self) -> &[u8] {
        self.0.row
    }

    fn cell_bytes(&self) -> usize {
        self.0.size_bytes()
    }

    fn encode(&self, index: u32, cells: &mut Vec<u8>) -> proto::Action {
        key_value::encode_mutation(cells, &self.0);
        let mutation = proto::Mutation {
            kind: proto::APPEND,
            timestamp: self.0.timestamp,
            attributes: vec![proto::Pair {
                name: TTL_ATTRIBUTE.into(),
                value: EXPIRED_MS.to_be_bytes().to_vec().into(),
            }],
            durability: proto::SKIP_WAL,
            cell_count: self.0.cells.len() as i32,
        };
        proto::Action { index, mutation: Some(mutation), get: None }
    }
}

impl NativeClient {
    pub(super) async fn read_clock(&self, table: &TableName, family: &str) -> Result<i64> {
        let row = clock_row();
        let column = Column::new(family, Some(CLOCK_QUALIFIER));
        let cells = [Cell { column: &column, value: &[] }];
        let append = Append(Mutation { row: &row, kind: MutationKind::Put, timestamp: SERVER_TIME, cells: &cells });
        let rows = self.multi(table, &[append]).await?;
        let stamped = rows.first().and_then(|row| row.cell(&column));
        stamped.map(|cell| cell.timestamp).ok_or_else(|| Error::transient("the reply to an append has no cell"))
    }
}
