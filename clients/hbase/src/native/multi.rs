//! Batches actions into `Multi` calls by server and region, and retries only the actions that failed.

use std::{collections::HashMap, time::Duration};

use anabranch_client_backoff::Backoff;
use bytes::Bytes;
use futures::{StreamExt, stream};

use super::{NativeClient, handshake::Service, proto, regions::Regions};
use crate::{Error, ErrorKind, Mutation, MutationKind, Result, Row, TableName, key_value, retry::pause_after};

/// A server warns of a call with more rows.
const MAX_CALL_ACTIONS: usize = 5000;
const MAX_CALL_BYTES: usize = 8 << 20;
const CALLS_AT_ONCE: usize = 32;

/// What a call does to one row.
pub(super) trait Action: Sync {
    fn row(&self) -> &[u8];

    /// The bytes that the action adds to the cell block.
    fn cell_bytes(&self) -> usize;

    fn encode(&self, index: u32, cells: &mut Vec<u8>) -> proto::Action;
}

/// A put, a delete or an append. `kind` and `durability` are the protocol's numbers.
pub(super) struct Write<'a> {
    pub(super) mutation: &'a Mutation<'a>,
    pub(super) kind: i32,
    pub(super) durability: i32,
    pub(super) ttl: Option<&'a proto::Pair>,
}

impl<'a> Write<'a> {
    /// It overrides the table's own durability. Under a weaker one, a reply would not justify a checkpoint.
    pub(super) fn durable(mutation: &'a Mutation<'a>, ttl: Option<&'a proto::Pair>) -> Self {
        match mutation.kind {
            MutationKind::Put => Self { mutation, kind: proto::PUT, durability: proto::SYNC_WAL, ttl },
            MutationKind::Delete => Self { mutation, kind: proto::DELETE, durability: proto::SYNC_WAL, ttl: None },
        }
    }
}

pub(super) fn ttl_attribute(ttl: Duration) -> proto::Pair {
    proto::Pair { name: crate::model::TTL_ATTRIBUTE.into(), value: crate::model::ttl_bytes(ttl).into() }
}

impl Action for Write<'_> {
    fn row(&self) -> &[u8] {
        self.mutation.row
    }

    fn cell_bytes(&self) -> usize {
        self.mutation.size_bytes()
    }

    fn encode(&self, index: u32, cells: &mut Vec<u8>) -> proto::Action {
        key_value::encode_mutation(cells, self.mutation);
        let mutation = proto::Mutation {
            kind: self.kind,
            timestamp: self.mutation.timestamp,
            attributes: self.ttl.into_iter().cloned().collect(),
            durability: self.durability,
            cell_count: self.mutation.cells.len() as i32,
        };
        proto::Action { index, mutation: Some(mutation), get: None }
    }
}

impl Action for proto::Get {
    fn row(&self) -> &[u8] {
        &self.row
    }

    fn cell_bytes(&self) -> usize {
        0
    }

    fn encode(&self, index: u32, _cells: &mut Vec<u8>) -> proto::Action {
        proto::Action { index, mutation: None, get: Some(self.clone()) }
    }
}

/// One `Multi`: the indexes of its actions, in ascending order, under the names of their regions.
struct Call {
    server: String,
    regions: Vec<(Bytes, Vec<u32>)>,
    actions: usize,
    cell_bytes: usize,
}

/// What one round of calls has achieved.
#[derive(Default)]
struct Round {
    done: Vec<u32>,
    rows: Vec<Row>,
    errors: Vec<Error>,
}

impl NativeClient {
    /// Returns the rows that the actions read.
    pub(super) async fn multi(&self, table: &TableName, actions: &[impl Action]) -> Result<Vec<Row>> {
        let mut pending: Vec<u32> = (0..actions.len() as u32).collect();
        let mut rows = Vec::new();
        let mut backoff = Backoff::for_call(self.operation_timeout);
        let mut has_relocated = false;
        while !pending.is_empty() {
            let regions = match self.regions(table).await {
                Ok(regions) => regions,
                Err(error) => {
                    pause_after(error, &mut backoff).await?;
                    continue;
                }
            };
            let mut round = Round::default();
            let calls = plan(&regions, actions, &pending, &mut round.errors);
            let mut replies = stream::iter(calls).map(|call| self.send(call, actions)).buffer_unordered(CALLS_AT_ONCE);
            while let Some(reply) = replies.next().await {
                if let Err(error) = reply.and_then(|(reply, cells)| round.take(reply, cells)) {
                    round.errors.push(error);
                }
            }
            rows.append(&mut round.rows);
            round.done.sort_unstable();
            pending.retain(|index| round.done.binary_search(index).is_err());
            if pending.is_empty() {
                break;
            }
            regions.invalidate();
            let worst = round.errors.into_iter().max_by_key(|error| error.kind == ErrorKind::Refused);
            let mut error = worst.unwrap_or_else(|| Error::transient("a server left a row unanswered"));
            // A row that was sent to the wrong region gets this exception too, so it is retried once with fresh
            // locations.
            if error.is_exception("FailedSanityCheckException") && !std::mem::replace(&mut has_relocated, true) {
                error.kind = ErrorKind::Transient;
            }
            pause_after(error, &mut backoff).await?;
        }
        Ok(rows)
    }

    async fn send(&self, call: Call, actions: &[impl Action]) -> Result<(proto::MultiResponse, Bytes)> {
        let mut cells = Vec::with_capacity(call.cell_bytes);
        let regions = call.regions.into_iter().map(|(name, indexes)| proto::RegionAction {
            region: proto::RegionSpecifier::named(name),
            actions: indexes.into_iter().map(|index| actions[index as usize].encode(index, &mut cells)).collect(),
        });
        let request = proto::MultiRequest { regions: regions.collect() };
        self.servers.call((&call.server, Service::Client), "Multi", &request, cells).await
    }
}

fn plan(regions: &Regions, actions: &[impl Action], pending: &[u32], errors: &mut Vec<Error>) -> Vec<Call> {
    let mut full = Vec::new();
    let mut open = HashMap::<&str, Call>::new();
    for &index in pending {
        let action = &actions[index as usize];
        let (region, server) = match regions.find(action.row()) {
            Ok(found) => found,
            Err(error) => {
                *errors = vec![error];
                continue;
            }
        };
        let empty = || Call { server: server.to_owned(), regions: Vec::new(), actions: 0, cell_bytes: 0 };
        let call = open.entry(server).or_insert_with(empty);
        let bytes = action.cell_bytes();
        // A row's put and delete stay together, so that no reader sees the one without the other.
        let is_new_row = index == 0 || actions[index as usize - 1].row() != action.row();
        if is_new_row
            && call.actions > 0
            && (call.actions + 2 > MAX_CALL_ACTIONS || call.cell_bytes + bytes > MAX_CALL_BYTES)
        {
            full.push(std::mem::replace(call, empty()));
        }
        match call.regions.last_mut() {
            Some((name, indexes)) if *name == region.name => indexes.push(index),
            _ => call.regions.push((region.name.clone(), vec![index])),
        }
        call.actions += 1;
        call.cell_bytes += bytes;
    }
    full.extend(open.into_values());
    full
}

impl Round {
    /// Records a reply. An action is done only if it has a result of its own, since an error may be given for a whole
    /// region.
    fn take(&mut self, reply: proto::MultiResponse, cells: Bytes) -> Result<()> {
        let mut done = Vec::new();
        let mut inline = Vec::new();
        for region in reply.regions {
            if let Some(exception) = region.exception {
                self.errors.push(exception.into());
                continue;
            }
            for action in region.actions {
                match (action.exception, action.result) {
                    (Some(exception), _) => self.errors.push(exception.into()),
                    (None, Some(result)) => {
                        done.push(action.index);
                        inline.extend(Some(result).filter(|result| !result.cells.is_empty()));
                    }
                    (None, None) => {}
                }
            }
        }
        self.rows.extend(proto::rows(inline.into_iter(), cells)?);
        self.done.extend(done);
        Ok(())
    }
}
