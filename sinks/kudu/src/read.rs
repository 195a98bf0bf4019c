//! Reads a table's rows at one snapshot.

use std::sync::Arc;

use anabranch_api::{Result, RowStream};
use anabranch_client_kudu::{Column, Definition, Scan, ScanOptions, Table, Timestamp};
use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use tokio::sync::mpsc;

use crate::{cluster::from_kudu, schema::mapping, settings::Settings};

pub(crate) fn schema_of(table: &Definition) -> SchemaRef {
    let fields = table.columns.iter().map(|column| Field::new(&column.name, mapping::logical(column), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn rows(settings: &Settings, table: Option<Table>, at: Timestamp, options: ScanOptions) -> RowStream {
    let (sender, stream) = mpsc::channel(1);
    if let Some(table) = table {
        let columns = settings.as_typed(table.definition()).into_owned().columns;
        tokio::spawn(async move {
            if let Err(error) = send_rows(&table, &columns, at, options, &sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
    }
    stream
}

async fn send_rows(
    table: &Table,
    columns: &[Column],
    at: Timestamp,
    options: ScanOptions,
    out: &mpsc::Sender<Result<RecordBatch>>,
) -> Result<()> {
    for tablet in 0..table.tablets().len() {
        let mut scanner = table.scan(Scan::new(tablet, (0..columns.len()).collect(), at), options);
        while let Some(batch) = scanner.next().await.map_err(from_kudu)? {
            let typed = batch.columns.iter().zip(columns).map(|(array, column)| mapping::from_cells(array, column));
            let (fields, arrays): (Vec<_>, _) = typed.collect::<Result<_>>()?;
            if out.send(Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)).await.is_err() {
                return Ok(());
            }
        }
    }
    Ok(())
}
