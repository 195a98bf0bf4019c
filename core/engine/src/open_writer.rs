//! Creates the table of one lane, or opens its writer with the checks and the stages that every sink gets.

use std::sync::Arc;

use anabranch_api::{Location, OpenContext, Opened, Result};
use arrow_schema::{Field, Fields, Schema};

use crate::{
    complete::with_completion,
    job::{Job, JobTable, LaneId, lane_folder},
    shape::check_key,
};

impl Job {
    /// Creates a lane's table ahead of a run. Returns false if it exists.
    pub async fn create_table(&self, lane: LaneId) -> Result<bool> {
        let table = &self.tables[lane.table];
        let target = &table.targets[lane.sink];
        let columns = target.view_of(&table.spec).columns;
        let fields: Fields = columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect();
        let context = OpenContext { listed_columns: Arc::new(Schema::new(fields)), ..self.open_context(true) };
        target.sink.create(&context).await
    }

    /// The caller holds the job's lease or a worker's, and perhaps one on the folder `leased`.
    pub(crate) async fn open_writer(
        &self,
        table: &JobTable,
        sink: usize,
        context: &OpenContext,
        leased: Option<&Location>,
    ) -> Result<Opened> {
        let target = &table.targets[sink];
        let key = target.view_of(&table.spec).key;
        let folder = self.state.as_ref().map(|state| lane_folder(state, &self.sinks[sink], &table.spec.name));
        let opened = self.open_sink(&*target.sink, context, leased).await?;
        if let Some(folder) = folder.as_ref().filter(|_| !target.sink.capabilities().guards_table) {
            check_key(folder, &key, opened.schema.is_some()).await?;
        }
        with_completion(target.sink.clone(), opened, context, key, folder.as_ref()).await
    }
}
