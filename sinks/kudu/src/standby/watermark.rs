//! Finds rows that another program has written to a standby, by a diff scan of the standby from a watermark.
//!
//! Kudu does not tell who wrote a row. But while the job writes nothing, any changed row is another program's. And a
//! writer that was killed can only have written what the source held at the end of its window.

use anabranch_api::{Error, Position, Result};
use anabranch_client_kudu::{Column, ErrorKind, Original, Table, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{cluster::from_kudu, settings::Settings};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Watermark {
    /// The watermark, by the sink's clock. Every earlier write counts as the job's own.
    pub(crate) since: u64,
    /// The window whose rows the job may have written after the watermark. It is stored before the first of them.
    pub(crate) writing: Option<OpenWindow>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OpenWindow {
    /// The time of the snapshot that the rows come from, by the source's clock.
    source_time: u64,
    /// The source's [`Table::fingerprint`] then, if it is known.
    fingerprint: Option<u64>,
    /// Whether the window is only assumed, for a checkpoint of a release that stored no watermark. That release may
    /// have run long after its last write.
    is_assumed: bool,
}

impl OpenWindow {
    /// The window that is open at `position`. The offset of an open window is one less than its end.
    pub(crate) fn at(position: &Position, fingerprint: Option<u64>) -> Option<Self> {
        let source_time = position.cursors.values().next()?.offset.saturating_add(1);
        Some(Self { source_time, fingerprint, is_assumed: false })
    }
}

impl Watermark {
    pub(crate) fn since(time: Timestamp) -> Self {
        Self { since: time.0, writing: None }
    }

    /// The watermark for a checkpoint that has none, from the time of the job's last committed write.
    pub(crate) fn assumed(position: &Position, last_write: Timestamp) -> Option<Self> {
        let writing = OpenWindow { is_assumed: true, ..OpenWindow::at(position, None)? };
        Some(Self { since: last_write.0, writing: Some(writing) })
    }

    /// Fails if another program has written to the table. Otherwise returns the watermark, moved to the present.
    ///
    /// `source` comes with the names of the columns that it has fed. Without it, the job's own rows cannot be told from
    /// others, so a watermark with an open window stays as it is.
    pub(crate) async fn check(
        self,
        settings: &Settings,
        table: &Table,
        source: Option<(&Table, &[String])>,
    ) -> Result<Self> {
        let now = settings.cluster.client.now().await.map_err(from_kudu)?.max(Timestamp(self.since));
        let original = match (self.writing, source) {
            (None, _) => None,
            (Some(_), None) => return Ok(self),
            (Some(writing), Some((source, fed))) => match original(settings, table, source, fed, writing) {
                None => return Ok(Self::since(now)),
                original => original,
            },
        };
        let name = table.name();
        let overwrite = "`anabranch run --resync` makes it equal to the source again";
        match table.was_written(Timestamp(self.since)..now, original.as_ref(), settings.scan_options()).await {
            Ok(false) => Ok(Self::since(now)),
            Ok(true) => Err(Error::failed(format!(
                "someone else has written to the Kudu table `{name}` since this job's last window"
            ))
            .with_hint(format!(
                "if its clients have moved there, run `anabranch promote` and leave this job stopped. If not, save \
                 the rows that only it has; then {overwrite}"
            ))),
            Err(error) if error.kind() != ErrorKind::HistoryExpired => Err(from_kudu(error)),
            Err(_) if self.writing.is_some_and(|writing| writing.is_assumed) => Ok(Self::since(now)),
            Err(_) => Err(Error::failed(format!(
                "the history of the Kudu table `{name}` no longer reaches back to this job's last window, so the \
                 rows of other writers cannot be found"
            ))
            .with_hint(format!("{overwrite}; `kudu.table.history_max_age_sec` sets how long it keeps its history"))),
        }
    }
}

/// What the job may have written in the open window. Returns `None` if the source can no longer show that: its columns
/// or tablets have changed, or the config gives its key another type.
fn original<'a>(
    settings: &Settings,
    table: &Table,
    source: &'a Table,
    fed: &[String],
    writing: OpenWindow,
) -> Option<Original<'a>> {
    if writing.fingerprint.is_some_and(|then| then != source.fingerprint()) {
        return None;
    }
    let copy_of = |column: &Column| {
        let name = settings.spec.shape.sink_name(&column.name).or(column.is_key.then_some(&column.name))?;
        let is_copy = |own: &Column| own.name == name && own.column_type == column.column_type;
        table.definition().columns.iter().position(is_copy).filter(|_| fed.iter().any(|fed| fed == name))
    };
    let mut columns = Vec::new();
    for (index, column) in source.definition().columns.iter().enumerate() {
        match copy_of(column) {
            Some(copy) => columns.push((index, copy)),
            None if column.is_key => return None,
            None => {}
        }
    }
    Some(Original { table: source, at: Timestamp(writing.source_time), columns })
}
