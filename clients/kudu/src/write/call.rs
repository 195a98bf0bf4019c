//! Sends one batch. Every attempt carries the same request id, so the tablet applies it at most once.

use std::time::Duration;

use super::WriterEpoch;
use crate::{
    Result, Table, Timestamp,
    attempts::{self, Attempts, Purpose},
    error::Fault,
    proto::{self, status},
    rpc::{Call, Reply},
    schema::written_schema,
};

pub(super) struct WriteCall {
    table: Table,
    epoch: WriterEpoch,
    tablet: usize,
    operations: proto::RowOperations,
    number: i64,
}

impl WriteCall {
    pub(super) fn new(table: &Table, epoch: &WriterEpoch, tablet: usize, operations: proto::RowOperations) -> Self {
        Self { table: table.clone(), epoch: epoch.clone(), tablet, operations, number: epoch.take_number() }
    }

    pub(super) fn number(&self) -> i64 {
        self.number
    }

    pub(super) fn tablet(&self) -> usize {
        self.tablet
    }

    /// Sends the batch. After a timeout the write may still be applied, until a later epoch has fenced this one.
    pub(super) async fn send(self, limit: Duration) -> Result<proto::Written> {
        let client = &self.table.0.client;
        let mut attempts = Attempts::new(&self.table, self.tablet, Purpose::Write, limit)?;
        let mut attempt = 0;
        loop {
            let server = attempts.server().await?;
            let request = proto::Write {
                tablet_id: attempts.tablet_id(),
                schema: Some(written_schema(&self.table.definition().columns)),
                operations: Some(self.operations.clone()),
                propagated_timestamp: client.latest_write(),
                token: attempts.token(),
            };
            let mut call = Call::to_tablet_server("Write", &request);
            attempt += 1;
            call.header.request_id = Some(self.epoch.request_id(self.number, attempt)?);
            match attempts.send(&server, call).await.and_then(|reply| read(&reply)) {
                Ok(written) => {
                    attempts.found_leader(&server);
                    client.observe_write(Timestamp(written.timestamp()));
                    return Ok(written);
                }
                Err(fault) => attempts.failed(server, fault).await?,
            }
        }
    }
}

impl Drop for WriteCall {
    fn drop(&mut self) {
        self.epoch.finish_number(self.number);
    }
}

fn read(reply: &Reply) -> Result<proto::Written, Fault> {
    let written: proto::Written = reply.decode()?;
    match &written.error {
        // A tablet that is being deleted says so under more than one code.
        Some(error) if error.status.code == status::NOT_FOUND => Err(Fault::Elsewhere(error.status.text())),
        error => attempts::check(error).map(|()| written),
    }
}
