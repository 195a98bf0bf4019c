//! Sends the rows of a Parquet file on, which need no decoding.

use std::sync::Arc;

use anabranch_core::{Error, Event, Result};
use anabranch_formats::Chunk;

use super::Loader;
use crate::{
    parquet_rows::{self, ParquetFile, RowOriginals},
    plan::Start,
};

impl Loader<'_> {
    pub(super) fn load_parquet(&mut self, start: &Start<'_>) -> Result<()> {
        let file = start.file;
        self.source.note_opened(start, "row");
        let parquet = ParquetFile::open(file.content()?)?;
        let (fingerprint, total, mut offset) = (parquet.fingerprint()?, parquet.rows(), start.offset);
        let (reads, tables): (Vec<_>, Vec<_>) = self.tables(&start.route).unzip();
        let (limit, sets_aside) = (start.limit.min(total), self.request.sets_aside);
        let left_out: Vec<_> = tables.iter().map(|table| parquet.left_out(table)).collect();
        for rows in parquet.batches(offset..limit, &tables, self.feeder.chunk_bytes())? {
            let (rows, first) = (rows?, offset);
            offset += rows.num_rows() as u64;
            let fraction = self.fraction_done((file.info.size as f64 * offset as f64 / total.max(1) as f64) as u64);
            for ((read, table), left_out) in reads.iter().zip(&tables).zip(&left_out) {
                let from = read.from.offset(&start.split).unwrap_or(0).clamp(first, offset);
                let rows = rows.slice((from - first) as usize, (offset - from) as usize);
                let (steps, error) = parquet_rows::changes(&rows, &start.split, from, table, left_out, sets_aside);
                let end = error.as_ref().and_then(Error::record).map_or(offset, |record| record.offset);
                let mut event = Event::new(read.id, start.split.clone(), steps, fingerprint.cursor(end, None));
                if sets_aside {
                    event.originals = Some(Arc::new(RowOriginals { rows, offset: from }));
                }
                self.feeder.send_decoded(event, fraction);
                error.map_or(Ok(()), Err)?;
            }
            if self.feeder.is_closed() {
                return Ok(());
            }
        }
        let end = fingerprint.cursor(limit, (limit == total).then_some(&file.info));
        self.planner.note_sent(&start.split, &end);
        self.feeder.send(Chunk::new(start.split.clone(), start.route.clone(), end), self.fraction_done(file.info.size));
        Ok(())
    }
}
