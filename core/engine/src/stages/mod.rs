//! The stages between the completion of rows and a sink's writer, for a table that is not a plain mirror.
//!
//! ```text
//! complete ─▶ late values ─▶ filter ─▶ soft delete or changelog ─▶ the sink's writer
//! ```
//!
//! Each stage looks like a writer of a table that has all of the source's rows, and can look those up by the source's
//! key. So completion treats unchanged values and changed keys alike, whatever comes after it.

mod added_columns;
mod changelog;
mod filter;
mod late_values;
mod row_store;
mod soft_delete;
mod stage;

use anabranch_api::{Location, OpenContext, Opened, Result};

pub(crate) use self::{added_columns::note_time_of_changes, soft_delete::live_rows};
use self::{
    changelog::Changelog, filter::Filter, late_values::LateValues, row_store::RowStore, soft_delete::SoftDelete,
    stage::before,
};
use crate::{Target, WriteAs};

/// Puts the stages that `target` needs before a writer that its sink has just opened. `key` has the sink's names.
pub(crate) async fn with_stages(
    target: &Target,
    mut opened: Opened,
    context: &OpenContext,
    key: &[String],
    folder: Option<&Location>,
) -> Result<Opened> {
    let transform = &target.transform;
    let position = opened.position.position().clone();
    let is_atomic = target.sink.commit_policy().is_atomic;
    let store = |name| RowStore::open(name, folder, &position, context.memory_bytes);
    let stored_columns = opened.schema.take();
    opened.schema = stored_columns.as_deref().map(|schema| transform.write_as.without_added_columns(schema));
    opened.writer = match transform.write_as {
        WriteAs::Mirror => opened.writer,
        WriteAs::SoftDelete => {
            let stage = SoftDelete::new(&mut *opened.writer, key, opened.schema.as_ref(), is_atomic, context)?;
            before(opened.writer, stage)
        }
        WriteAs::Changelog => before(opened.writer, Changelog::new(target, key, &position, store("changelog").await?)),
    };
    if !transform.filters.is_empty() {
        let rule = target.merge_rule().await?;
        opened.writer = before(opened.writer, Filter::new(target, &rule, key, store("outside").await?));
    }
    if transform.expressions().next().is_some() {
        opened.writer = before(opened.writer, LateValues::new(target));
    }
    Ok(opened)
}
