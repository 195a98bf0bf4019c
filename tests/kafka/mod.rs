//! The Kafka source, against a real broker.

mod bad_input;
mod compaction;
mod crashes;
mod debezium;
mod fetching;
mod kerberos;
mod logs;
mod merging_shards;
mod new_tables;
mod oauth;
mod order;
mod patterns;
mod positions;
mod routing;
mod security;
mod stale_notes;
mod startup;

use serde_json::json;

use crate::support::{
    job::Job,
    kafka::{Message, Topic},
    lake::Lake,
    process::Running,
    wait,
};

/// A plain row, keyed by its id.
fn row(id: i64) -> Message {
    Message::new(json!({"id": id}).to_string(), json!({"id": id, "text": format!("row {id}")}).to_string())
}

#[track_caller]
fn await_rows(running: &mut Running, lake: &Lake, count: usize) {
    running.wait_until("the rows", || !lake.instants(".deltacommit").is_empty() && lake.ids().len() == count);
}

/// A run waits only two seconds for the group to take its offsets, so on a busy machine a later one has to.
#[track_caller]
pub(crate) fn await_group_offsets(job: &Job, topic: &Topic, group: &str, expected: &[(i32, i64)]) {
    let setting = format!("--set=source.properties.group.id={group}");
    wait::until("the group's offsets", || {
        let are_there = topic.committed_offsets(group).into_iter().eq(expected.iter().copied());
        if !are_there {
            job.run("run", &["--once", &setting]).assert_success();
        }
        are_there
    });
}
