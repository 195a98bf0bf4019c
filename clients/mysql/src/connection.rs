//! A connection, and its queries in the text protocol.

use std::time::Duration;

use anabranch_client_common::Address;
use anabranch_client_tls::Tls;

use crate::{Error, Result, input::Input, login::log_in, packets::Packets};

const COM_QUIT: u8 = 1;
const COM_QUERY: u8 = 3;
const NULL: u8 = 0xfb;
/// A statement may sort or count for long before its first row. TCP's keepalives notice a dead server sooner.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Config {
    pub address: Address,
    pub user: String,
    pub password: Option<String>,
    pub tls: Tls,
    /// The longest row or event that is held in memory.
    pub max_packet_bytes: usize,
}

/// After an error, or a result that was not read to its end, it can only be dropped.
pub struct Connection {
    pub(crate) packets: Packets,
    pub(crate) address: Address,
    pub(crate) max_packet_bytes: usize,
    version: (u16, u16, u16),
}

impl Connection {
    pub async fn open(config: &Config) -> Result<Self> {
        let (mut packets, version) = log_in(config).await.map_err(|error| error.at(&config.address))?;
        packets.patience = PATIENCE;
        Ok(Self { packets, address: config.address.clone(), max_packet_bytes: config.max_packet_bytes, version })
    }

    pub fn server_version(&self) -> (u16, u16, u16) {
        self.version
    }

    /// Runs one statement, and returns its rows. Bytes that are not UTF-8 are replaced.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let mut rows = self.stream(sql).await?;
        let mut all = Vec::new();
        while let Some(row) = rows.next().await? {
            all.push(row.values().map(|value| value.map(|bytes| String::from_utf8_lossy(bytes).into())).collect());
        }
        Ok(all)
    }

    /// Runs one statement, whose rows are then read one by one.
    pub async fn stream(&mut self, sql: &str) -> Result<Rows<'_>> {
        let columns = self.start_query(sql).await.map_err(|error| error.at(&self.address))?;
        Ok(Rows { connection: self, columns, has_ended: columns == 0 })
    }

    /// Says goodbye, so that the server does not count the connection as aborted.
    pub async fn close(mut self) {
        // It is closed either way.
        let _ = self.packets.send_command(&[COM_QUIT]).await;
    }

    /// Returns the number of columns.
    async fn start_query(&mut self, sql: &str) -> Result<usize> {
        self.packets.send_command(&[&[COM_QUERY], sql.as_bytes()].concat()).await?;
        self.packets.advance(self.max_packet_bytes).await?;
        let columns = match self.packets.current() {
            error @ [0xff, ..] => return Err(Error::of_packet(error)),
            [NULL, ..] => {
                let message = "has asked for a local file, which no statement of ours calls for";
                return Err(Error::unsuitable(message, "nothing was sent; check that `hostname` is your database"));
            }
            count => Input(count).packed().ok_or_else(|| Error::malformed("a result"))?,
        };
        for _ in 0..columns {
            self.packets.advance(self.max_packet_bytes).await?;
        }
        Ok(columns)
    }
}

pub struct Rows<'a> {
    connection: &'a mut Connection,
    columns: usize,
    has_ended: bool,
}

impl Rows<'_> {
    #[inline]
    pub async fn next(&mut self) -> Result<Option<Row<'_>>> {
        if self.has_ended {
            return Ok(None);
        }
        let Connection { packets, address, max_packet_bytes, .. } = &mut *self.connection;
        if !packets.try_advance(*max_packet_bytes) {
            advance_or_measure(packets, *max_packet_bytes).await.map_err(|error| error.at(address))?;
        }
        match packets.current() {
            error @ [0xff, ..] => Err(Error::of_packet(error).at(address)),
            // A row starts with this byte only if its first value fills a frame.
            end @ [0xfe, ..] if end.len() < 0xff_ffff => {
                self.has_ended = true;
                Ok(None)
            }
            row if Row(row).values().count() == self.columns => Ok(Some(Row(row))),
            _ => Err(Error::malformed("a row").at(address)),
        }
    }
}

/// The error for a row that is too long gives its whole length, so that the user can be told what limit it needs.
async fn advance_or_measure(packets: &mut Packets, max_bytes: usize) -> Result<()> {
    match packets.advance(max_bytes).await {
        Err(error) if error.excessive_bytes().is_some() => Err(Error::too_large(packets.discard().await?)),
        outcome => outcome,
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    /// One for each column, as text.
    #[inline]
    pub fn values(self) -> impl Iterator<Item = Option<&'a [u8]>> {
        let mut rest = Input(self.0);
        std::iter::from_fn(move || match *rest.0.first()? {
            NULL => rest.byte().map(|_| None),
            _ => rest.packed_bytes().map(Some),
        })
    }
}
