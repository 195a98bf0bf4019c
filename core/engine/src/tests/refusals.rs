//! A sink that refuses records at moments when the failure of its lane could go unreported.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_api::{dead_letters::*, *};
use async_trait::async_trait;
use tokio::time::{sleep, timeout};

use super::{
    feeds::Counter,
    harness::{run_options, scripted_job},
};
use crate::*;

/// Refuses every row, either at once or at the next commit. It also keeps the job's dead letters.
#[derive(Clone, Default)]
struct Refuser {
    waits_for_commit: bool,
    first_accepted: Option<RecordId>,
    dead_letters: Arc<Mutex<Vec<DeadLetter>>>,
}

#[async_trait]
impl Sink for Refuser {
    fn target(&self) -> String {
        "refuser".into()
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy::every(Duration::from_secs(60))
    }

    async fn position(&self) -> Result<Position> {
        Ok(Position::default())
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        Ok(Opened::new(self.clone(), Position::default(), None))
    }

    async fn read(&self, _: usize) -> Result<RowStream> {
        Err(Error::failed("a refuser keeps no rows"))
    }
}

#[async_trait]
impl Writer for Refuser {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        if !self.waits_for_commit {
            return Err(batch.refuse_unchanged(0, 0));
        }
        self.first_accepted.get_or_insert(batch.record(0));
        Ok(())
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        match self.first_accepted.take() {
            Some(record) => Err(Error::bad_record(record, "refused at the commit")),
            None => Ok(position.confirm()),
        }
    }
}

#[async_trait]
impl DeadLetterStore for Refuser {
    fn target(&self) -> String {
        "memory".into()
    }

    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    async fn append(&self, letters: &[DeadLetter]) -> Result<()> {
        self.dead_letters.lock().unwrap().extend_from_slice(letters);
        Ok(())
    }

    async fn read(&self, visit: &mut (dyn FnMut(DeadLetter) -> Result<()> + Send)) -> Result<()> {
        self.dead_letters.lock().unwrap().iter().cloned().try_for_each(visit)
    }
}

fn job(source: Counter, sink: &Refuser, key: &[&str]) -> Job {
    let spec = Arc::new(TableSpec::new("numbers", key));
    let target = Target::new(Arc::new(sink.clone()), LaneConfig::default(), &spec);
    let table = JobTable { spec, targets: vec![target], appeared_later: false };
    scripted_job(Arc::new(source), 1, vec![Arc::new(table)])
}

/// A running lane would open a new writer to stop at the record, but one that is stopping opens none.
#[tokio::test(start_paused = true)]
async fn a_record_that_is_refused_during_a_shutdown_fails_the_run() {
    let sink = Refuser { waits_for_commit: true, ..Refuser::default() };
    let options = run_options();
    let running = tokio::spawn(run(job(Counter::new(true), &sink, &["n"]), options.clone()));
    sleep(Duration::from_secs(2)).await;
    assert!(!running.is_finished());
    options.shutdown.cancel();
    let failures = running.await.unwrap().unwrap_err();
    assert!(failures[0].message().ends_with("refused at the commit"), "{failures:?}");
    assert_eq!(options.progress.lanes()[0].figures().state(), LaneState::Failed);
}

/// The snapshot is too small for `dead-letters.max-percent` to apply, and the run has no end at which to check.
#[tokio::test(start_paused = true)]
async fn a_resync_that_sets_all_rows_aside_fails_an_endless_run() {
    let sink = Refuser::default();
    let dead_letters = Some(DeadLetterPolicy { store: Arc::new(sink.clone()), max_percent: 50 });
    let job = Job { dead_letters, ..job(Counter::new(false), &sink, &["n"]) };
    let options = RunOptions { resync: vec![("0".into(), "numbers".into())], ..run_options() };
    let failures = timeout(Duration::from_secs(60), run(job, options)).await.unwrap().unwrap_err();
    assert!(failures[0].message().ends_with("all 30 records were set aside"), "{failures:?}");
    assert_eq!(sink.dead_letters.lock().unwrap().len(), 30);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_value_stops_a_table_without_a_key_with_its_cause() {
    let failures = run(job(Counter::new(true), &Refuser::default(), &[]), run_options()).await.unwrap_err();
    assert!(failures[0].message().ends_with("no earlier row has its value"), "{failures:?}");
    assert!(failures[0].hint().unwrap().contains("on-bad-record: dead-letter"), "{failures:?}");
}
