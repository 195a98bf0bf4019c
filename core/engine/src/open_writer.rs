//! Creates the table of one lane, or opens its writer with the checks and the stages that every sink gets.

use std::sync::Arc;

use anabranch_api::{OpenContext, Opened, Result};
use anabranch_storage::Lease;
use arrow_schema::{Field, Fields, Schema};

use crate::{
    complete::with_completion,
    fenced_writer::open_fenced,
    job::{Job, JobTable, LaneId},
    shape::check_key,
};

/// Creates a lane's table ahead of a run. Returns false if it exists.
pub async fn create_table(job: &Job, lane: LaneId) -> Result<bool> {
    let table = &job.tables[lane.table];
    let target = &table.targets[lane.sink];
    let columns = target.view_of(&table.spec).columns;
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
    let key = target.view_of(&table.spec).key;
    let folder = job.folder_of(table, sink);
    let opened = open_fenced(job, target, folder.as_ref(), lease, context).await?;
    if let Some(folder) = folder.as_ref().filter(|_| !target.sink.capabilities().guards_table) {
        check_key(folder, &key, opened.schema.is_some()).await?;
    }
    with_completion(target.sink.clone(), opened, context, key, &table.spec.shape, folder.as_ref()).await
}
