//! A table's rows, with the types that the checkpoint or `columns` gives.

use std::sync::Arc;

use anabranch_api::{Result, RowStream};

use crate::{
    format::rows::decode_page,
    table::{HBaseTable, pages::Pages},
};

const PAGE_BYTES: std::ops::RangeInclusive<usize> = (64 << 10)..=(4 << 20);
/// The pages in memory at once: the one being decoded, its batch, the two that wait in the channel, and the reader's.
const PAGES_IN_MEMORY: usize = 5;

pub(crate) async fn all_rows(table: Arc<HBaseTable>, memory_bytes: usize) -> Result<RowStream> {
    let settings = &table.settings;
    let record = table.load().await?.map(|state| state.record);
    let cluster_id = table.cluster_id().await?;
    record.iter().try_for_each(|record| record.check_place(settings, cluster_id.as_deref()))?;
    record.iter().try_for_each(|record| record.check_settings(settings))?;
    let (sender, rows) = tokio::sync::mpsc::channel(2);
    let Some(info) = table.describe().await? else {
        let is_to_come = settings.create_table && !record.is_some_and(|record| record.has_rows);
        return if is_to_come { Ok(rows) } else { Err(table.missing()) };
    };
    let format = table.format(record.as_ref(), Some(&info));
    let layout = table.with_declared(record.map(|record| record.layout).unwrap_or_default())?;
    table.check_families(&layout, &info)?;
    let page_bytes = (memory_bytes / PAGES_IN_MEMORY).clamp(*PAGE_BYTES.start(), *PAGE_BYTES.end());
    tokio::spawn(async move {
        let pass = async {
            let mut pages = Pages::new(&table, layout.cells(), page_bytes);
            while let Some(page) = pages.next().await? {
                if layout.key.is_empty() {
                    return Err(table.types_unknown());
                }
                let batch = decode_page(&page, &layout, &format);
                let batch = batch.map_err(|error| error.context(format_args!("table `{}`", table.settings.name)))?;
                if sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        if let Err(error) = pass.await {
            let _ = sender.send(Err(error)).await;
        }
    });
    Ok(rows)
}
