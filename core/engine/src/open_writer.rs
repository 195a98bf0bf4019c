//! Creates the table of one lane, or opens its writer with the checks and the stages that every sink gets.

use std::sync::Arc;

use anabranch_api::{DeletedRows, OpenContext, Opened, Result};
use anabranch_storage::Lease;
use arrow_schema::{Field, Fields, Schema};

use crate::{
    complete::with_completion,
    fenced_writer::open_fenced,
    job::{Job, JobTable, LaneId},
    shape::check_key,
    stages::with_stages,
};

/// Creates a lane's table ahead of a run. Returns false if it exists.
pub async fn create_table(job: &Job, lane: LaneId) -> Result<bool> {
    let table = &job.tables[lane.table];
    let target = &table.targets[lane.sink];
    let columns = target.transform.write_as.stored_table(target.view()).columns;
    let fields: Fields = columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect();
    let context = OpenContext { listed_columns: Arc::new(Schema::new(fields)), ..job.open_context(true) };
    target.sink.create(&context).await
}

/// The caller holds the job's lease or a worker's. The writer keeps `lease`, one on the lane's folder, for its life.
pub(crate) async fn open_writer(
    job: &Job,
    table: &JobTable,
    sink: usize,
    context: &OpenContext,
    lease: Option<Lease>,
) -> Result<Opened> {
    let target = &table.targets[sink];
    let view = target.view();
    let folder = job.folder_of(table, sink);
    let opened = open_fenced(job, target, folder.as_ref(), lease, context).await?;
    target.transform.check_kind_of_table(opened.position.position())?;
    if let Some(folder) = folder.as_ref().filter(|_| !target.sink.capabilities().guards_table) {
        let key = target.transform.write_as.stored_table(view.clone()).key;
        check_key(folder, &key, opened.schema.is_some()).await?;
    }
    let opened = with_stages(target, opened, context, &view.key, folder.as_ref()).await?;
    let (deleted_rows, folder_of_copies) = match target.is_changelog() {
        // The changelog's own store has the values of deleted rows, as of the last commit, so no copy is needed.
        true => (DeletedRows::default(), None),
        false => (target.sink.capabilities().deleted_rows, folder.as_ref()),
    };
    let shape = &target.table.shape;
    with_completion(deleted_rows, target.sink.clone(), opened, context, view.key, shape, folder_of_copies).await
}
