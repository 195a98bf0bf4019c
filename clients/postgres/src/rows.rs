//! The rows of a query, read in place.

use bytes::Bytes;

use crate::{Connection, Error, Result, cursor::Cursor};

const NULL: u32 = u32::MAX;

pub struct Rows<'a> {
    connection: &'a mut Connection,
    current: Bytes,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(connection: &'a mut Connection) -> Self {
        Self { connection, current: Bytes::new() }
    }

    /// It allocates nothing for a row.
    pub async fn next(&mut self) -> Result<Option<Row<'_>>> {
        // The reader can use its buffer again only if nothing points into it.
        self.current = Bytes::new();
        while self.connection.is_busy {
            let message = self.connection.reader.next().await?;
            match message.tag {
                b'D' => {
                    self.current = message.body;
                    let damaged = || Error::unexpected(&self.connection.reader.server, b'D');
                    return Row::parse(&self.current).map(Some).ok_or_else(damaged);
                }
                b'Z' => self.connection.is_busy = false,
                // The description of the rows, the end of a statement, and an empty statement.
                b'T' | b'C' | b'I' => {}
                _ if message.is_aside() => {}
                _ => return Err(self.connection.failure(message).await),
            }
        }
        Ok(None)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Row<'a>(Cursor<'a>);

impl<'a> Row<'a> {
    fn parse(body: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let count = cursor.u16()?;
        let row = Self(cursor);
        for _ in 0..count {
            value(&mut cursor)?;
        }
        cursor.0.is_empty().then_some(row)
    }

    /// Returns each value in its text format, or `None` for a null.
    #[inline]
    pub fn values(&self) -> impl Iterator<Item = Option<&'a [u8]>> + use<'a> {
        let mut cursor = self.0;
        std::iter::from_fn(move || value(&mut cursor))
    }
}

#[inline]
fn value<'a>(cursor: &mut Cursor<'a>) -> Option<Option<&'a [u8]>> {
    match cursor.u32()? {
        NULL => Some(None),
        length => cursor.bytes(length).map(Some),
    }
}
