//! Reads a table back, for `anabranch read` and `verify`.

use anabranch_api::{Error, RowStream, blocking};
use anabranch_client_hudi::table::{Table, read};

/// Streams the committed rows from a blocking thread, which stops once the stream is dropped.
pub(crate) fn stream(table: Table, listing_tasks: u32, memory_bytes: usize) -> RowStream {
    let (sender, rows) = tokio::sync::mpsc::channel(2);
    tokio::spawn(async move {
        let batches = sender.clone();
        let send = move |rows| batches.blocking_send(Ok(rows)).map_err(|_| Error::failed("the reader has gone"));
        if let Err(error) = blocking(move || read::all_rows(&table, listing_tasks, memory_bytes, send)).await {
            let hint = "if the job cleaned the file meanwhile, raise `hoodie.cleaner.commits.retained`";
            let is_cleaned = error.message().contains("is missing");
            let _ = sender.send(Err(if is_cleaned { error.with_hint(hint) } else { error })).await;
        }
    });
    rows
}
