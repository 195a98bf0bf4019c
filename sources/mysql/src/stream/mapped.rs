//! One version of a table in the binlog, and what its rows mean to the job.

use anabranch_api::{ErrorKind, Result, TableId};
use anabranch_client_mysql::{
    self as mysql,
    binlog::{Image, RowsEvent, RowsKind, TableMap},
};
use anabranch_database::{Changes, TableName};

use super::{
    decoder::Decoder,
    watch::{Rewrites, Watch},
};
use crate::{charset::Collations, server::Server};

pub(super) struct Mapped {
    /// As the binlog has it.
    pub(super) definition: Vec<u8>,
    /// It is folded.
    pub(super) name: TableName,
    /// It is missing if the job needs none, or if the binlog does not describe the columns.
    map: Option<TableMap>,
    /// The job's tables that it feeds. An error says why the rows cannot be decoded, so that a snapshot is needed. That
    /// either finds the table in a better state, or stops it with the way out.
    decoders: Vec<(TableId, Result<Decoder, String>)>,
    /// The job's tables that its changes cascade into, each with the column whose update does that, or else by a delete.
    cascades: Vec<(TableId, Option<String>)>,
}

impl Mapped {
    pub(super) async fn new(
        server: &Server,
        watch: &Watch,
        collations: &Collations,
        definition: &[u8],
    ) -> Result<Self> {
        let (database, table) = TableMap::name(definition).map_err(|error| server.error(error))?;
        let name = watch.settings.folded(database, table);
        let cascades = watch.cascades_from(&name).map(|(table, cascade)| (table, cascade.column.clone())).collect();
        let mut mapped = Self { definition: definition.to_vec(), map: None, decoders: Vec::new(), cascades, name };
        let fed = Vec::from_iter(watch.fed_by(&mapped.name));
        if !fed.is_empty() || mapped.concerns_job() {
            mapped.map = TableMap::parse(definition).ok().filter(|map| map.has_full_metadata);
        }
        for (table, spec) in fed {
            let decoder = match &mapped.map {
                None => {
                    Err("the binlog does not describe its columns, as it does with `binlog_row_metadata=FULL`".into())
                }
                Some(map) => match Decoder::new(server, collations, spec, watch.hidden(table), map).await {
                    Err(outage) if *outage.kind() == ErrorKind::Unavailable => return Err(outage),
                    decoder => decoder.map_err(|error| error.message().to_owned()),
                },
            };
            mapped.decoders.push((table, decoder));
        }
        Ok(mapped)
    }

    pub(super) fn concerns_job(&self) -> bool {
        !self.decoders.is_empty() || !self.cascades.is_empty()
    }

    /// Finds the tables that these rows change in ways that [`Self::decode`] does not give.
    pub(super) fn find_rewrites(&self, rows: RowsEvent<'_>, rewrites: &mut Rewrites) -> mysql::Result<()> {
        for (table, decoder) in &self.decoders {
            match decoder {
                Err(cause) => rewrites.add(*table, cause, false),
                Ok(_) if rows.is_whole => {}
                Ok(_) => {
                    let cause =
                        "a session has logged parts of rows, by `binlog_row_image` or `binlog_row_value_options`";
                    rewrites.add(*table, cause, false);
                }
            }
        }
        for (table, column) in self.cascades.iter().filter(|_| rows.may_hide_cascades) {
            let action = match (rows.kind, column) {
                _ if rewrites.has(*table) => continue,
                (RowsKind::Delete, None) => "a delete from",
                (RowsKind::Update, Some(column)) if self.may_change(column, rows)? => "an update of",
                _ => continue,
            };
            let cause = format!("{action} `{}` may have cascaded, which InnoDB does not log", self.name);
            rewrites.add(*table, &cause, false);
        }
        Ok(())
    }

    fn may_change(&self, column: &str, update: RowsEvent<'_>) -> mysql::Result<bool> {
        let Some(map) = self.map.as_ref().filter(|_| update.is_whole) else { return Ok(true) };
        let is_it = |name: &str| name.chars().flat_map(char::to_lowercase).eq(column.chars());
        let Some(index) = map.columns.iter().position(|column| is_it(&column.name)) else { return Ok(true) };
        let (mut images, mut former, mut new) = (update.images, Image::default(), Image::default());
        while !images.is_empty() {
            former.read(map, &mut images)?;
            new.read(map, &mut images)?;
            if former.stored(index) != new.stored(index) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn decode(
        &self,
        server: &Server,
        rows: RowsEvent<'_>,
        time_ms: i64,
        changes: &mut Changes,
    ) -> Result<()> {
        let Some(map) = self.map.as_ref().filter(|_| rows.is_whole) else { return Ok(()) };
        for (table, decoder) in &self.decoders {
            if let Ok(decoder) = decoder {
                let decoded =
                    changes.add_rows(*table, &decoder.layout, |out| decoder.decode(map, rows, time_ms, out))?;
                decoded.map_err(|error| server.error(error).context(format!("`{}`", self.name)))?;
            }
        }
        Ok(())
    }
}
