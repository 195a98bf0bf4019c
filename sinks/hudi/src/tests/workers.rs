//! Several writers of one table, each with its own split.

use std::collections::BTreeMap;

use anabranch_api::{
    Cursor, ErrorKind, OpenContext, Position, Result, Split, Splits,
    cluster::{OwnedSplits, Ownership},
};
use anabranch_client_hudi::{
    format::metadata::{self, SCHEMA_KEY},
    services::compaction_plan,
};
use arrow_array::RecordBatch;

use super::*;

const WORKERS: u32 = 3;

fn fixture() -> Fixture {
    let fixture = Fixture::new(json!({
        "hoodie.write.table.version": 9, "hoodie.write.concurrency.mode": "NON_BLOCKING_CONCURRENCY_CONTROL",
        "hoodie.datasource.write.partitionpath.field": "day", "hoodie.bucket.index.num.buckets": 2,
        "compaction.delta_commits": 3, "hoodie.cleaner.commits.retained": 1,
        "hoodie.keep.min.commits": 2, "hoodie.keep.max.commits": 3,
    }));
    Fixture { lease_term: LeaseTerm { is_transferable: true, ..DEFAULT_LEASE_TERM }, ..fixture }
}

struct Worker {
    writer: TableWriter,
    split: Split,
    offset: u64,
}

impl Worker {
    fn open(fixture: &Fixture, partition: u32) -> Self {
        let split = |partition| Split { stream: "s".into(), partition };
        let earliest = Position::new(None, (0..WORKERS).map(|partition| (split(partition), Cursor::at(0))));
        let part = OwnedSplits::new(Splits::new([split(partition)].into()), Position::default(), earliest);
        let context =
            OpenContext { ownership: Ownership { splits: Some(part), token: None }, ..OpenContext::new(1 << 20, true) };
        let (writer, position, _) =
            TableWriter::open(fixture.storage(no_faults()), fixture.settings(json!({})), &context).unwrap();
        Self { writer, offset: position.offset(&split(partition)).unwrap(), split: split(partition) }
    }

    fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.offset += batch.len() as u64;
        self.writer.write(batch).and_then(|()| self.writer.flush())
    }

    fn commit(&mut self) -> Result<()> {
        self.writer.commit(&Position::new(None, [(self.split.clone(), Cursor::at(self.offset))]))
    }
}

#[test]
fn however_writes_commits_takeovers_and_services_interleave_the_table_has_the_committed_rows() {
    for seed in 0..2 {
        let fixture = fixture();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut workers: Vec<_> =
            (0..WORKERS).map(|partition| (Worker::open(&fixture, partition), Vec::new(), 0)).collect();
        let mut model = BTreeMap::new();
        for step in 0..90 {
            let partition = random.u32(..WORKERS);
            let (worker, waiting, committed) = &mut workers[partition as usize];
            match random.u8(..12) {
                0..5 => {
                    let id = random.i64(0..5) * i64::from(WORKERS) + i64::from(partition);
                    let (_, row) = rows(id..id + 1, |_| step % 2, step).remove(0);
                    waiting.push((if random.u8(..4) == 0 { Op::Delete } else { Op::Upsert }, row));
                    worker.write(batch(&waiting[waiting.len() - 1..])).unwrap();
                }
                5..9 => {
                    worker.commit().unwrap();
                    *committed = worker.offset;
                    for (op, row) in waiting.drain(..) {
                        if op == Op::Delete {
                            model.remove(&row.id)
                        } else {
                            model.insert(row.id, row)
                        };
                    }
                }
                9 => {
                    let mut former = std::mem::replace(worker, Worker::open(&fixture, partition));
                    assert_eq!(worker.offset, *committed, "seed {seed}, step {step}");
                    assert!(waiting.is_empty() || former.commit().is_err(), "seed {seed}, step {step}");
                    waiting.clear();
                }
                _ if fixture.table(no_faults()).is_ok() => fixture.maintain(no_faults()).unwrap(),
                _ => {}
            }
            assert_eq!(fixture.rows(1 << 20), Vec::from_iter(model.values().cloned()), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn of_two_writers_of_one_split_only_one_commits() {
    let fixture = fixture();
    let [mut first, mut second] = [0, 0].map(|partition| Worker::open(&fixture, partition));
    first.write(batch(&rows(0..1, |_| 0, 1))).unwrap();
    second.write(batch(&rows(0..2, |_| 0, 2))).unwrap();
    assert_eq!(*first.commit().unwrap_err().kind(), ErrorKind::Unavailable);
    let mut third = Worker::open(&fixture, 0);
    assert!(second.commit().is_err());
    let mut fourth = Worker::open(&fixture, 0);
    third.write(batch(&rows(0..1, |_| 0, 3))).unwrap();
    third.commit().unwrap();
    assert_eq!(*fourth.write(batch(&rows(0..1, |_| 0, 4))).unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(Vec::from_iter(fixture.rows(1 << 20).iter().map(|row| row.rank)), [3]);
}

#[test]
fn a_bucket_whose_group_was_replaced_gets_another() {
    let fixture = fixture();
    let mut worker = Worker::open(&fixture, 0);
    worker.write(batch(&rows(0..1, |_| 0, 1))).and_then(|()| worker.commit()).unwrap();
    let overwrite = json!({"write-mode": "TRUNCATE+LOAD", "hoodie.write.concurrency.mode": "SINGLE_WRITER"});
    let (mut other_job, _) = fixture.open(overwrite, 1 << 20, no_faults()).unwrap();
    other_job.write(batch(&rows(1..2, |_| 1, 2))).and_then(|()| other_job.commit(&position(1))).unwrap();
    drop(other_job);
    assert!(worker.write(batch(&rows(0..1, |_| 0, 3))).is_err());
    let mut worker = Worker::open(&fixture, 0);
    worker.write(batch(&rows(0..1, |_| 0, 3))).and_then(|()| worker.commit()).unwrap();
    assert_eq!(Vec::from_iter(fixture.rows(1 << 20).iter().map(|row| row.rank)), [3, 2]);
}

#[test]
fn a_worker_stops_at_a_key_with_duplicates_until_a_single_writer_has_changed_it() {
    let fixture = fixture();
    let write_alone = |overrides, changes: Vec<_>| {
        let (mut writer, offset) = fixture.open(overrides, 1 << 20, no_faults()).unwrap();
        writer.write(batch(&changes)).and_then(|()| writer.commit(&position(offset + 1))).unwrap();
    };
    let bulk_insert =
        json!({"hoodie.datasource.write.operation": "bulk_insert", "hoodie.write.concurrency.mode": "SINGLE_WRITER"});
    write_alone(bulk_insert, [rows(0..2, |_| 0, 1), rows(0..1, |_| 0, 2)].concat());
    let mut worker = Worker::open(&fixture, 0);
    worker.write(batch(&rows(1..2, |_| 0, 3))).and_then(|()| worker.commit()).unwrap();
    let error = worker.write(batch(&rows(0..1, |_| 0, 4))).unwrap_err();
    assert!(error.hint().is_some_and(|hint| hint.contains("`--once`")), "{error}");
    drop(worker);
    write_alone(json!({}), rows(0..1, |_| 0, 4));
    let mut worker = Worker::open(&fixture, 0);
    worker.write(batch(&rows(0..1, |_| 0, 5))).and_then(|()| worker.commit()).unwrap();
    assert_eq!(Vec::from_iter(fixture.rows(1 << 20).iter().map(|row| row.rank)), [5, 3]);
}

#[test]
fn a_log_that_completes_after_a_plan_survives_archiving() {
    let fixture = fixture();
    let [mut slow, mut busy] = [0, 1].map(|partition| Worker::open(&fixture, partition));
    let mut commit = |rank| busy.write(batch(&rows(1..9, |_| 0, rank))).and_then(|()| busy.commit()).unwrap();
    commit(1);
    slow.write(batch(&rows(0..1, |_| 0, 1))).unwrap();
    commit(2);
    slow.commit().unwrap();
    fixture.maintain(no_faults()).unwrap();
    // No further plan comes, so only its completion time says that the log lies over the new base file.
    let settings = json!({"compaction.delta_commits": 0});
    let (mut writer, _) = fixture.open(settings.clone(), 1 << 20, no_faults()).unwrap();
    for rank in 3..9 {
        writer.write(batch(&rows(20..21, |_| 1, rank))).and_then(|()| writer.commit(&position(9))).unwrap();
        compact::run(&fixture.table(no_faults()).unwrap(), &fixture.settings(settings.clone()), COMPACT).unwrap();
        assert_eq!(fixture.rows(1 << 20)[0].id, 0);
    }
}

#[test]
fn the_commit_that_began_last_has_the_columns_of_all_workers() {
    let fixture = fixture();
    let [mut first, mut second] = [0, 1].map(|partition| Worker::open(&fixture, partition));
    for (worker, id, name) in [(&mut first, 0, "early"), (&mut second, 1, "late")] {
        let plain = batch(&rows(id..id + 1, |_| 0, 1));
        let names = ["id", "day", "rank", "text", name];
        let columns = names.into_iter().zip(plain.rows.columns().iter().cycle().cloned());
        worker.write(ChangeBatch { rows: RecordBatch::try_from_iter(columns).unwrap(), ..plain }).unwrap();
    }
    second.commit().unwrap();
    first.commit().unwrap();
    let timeline = fixture.table(no_faults()).unwrap().timeline().unwrap();
    let last = metadata::commit(&timeline, timeline.commits().next_back().unwrap()).unwrap();
    assert!(["early", "late"].iter().all(|name| last.extra_metadata[SCHEMA_KEY].contains(name)));
}

#[test]
fn an_idle_worker_plans_by_age_also_the_logs_of_a_commit_that_was_open_during_the_last_plan() {
    let mut fixture = fixture();
    fixture.config["compaction.delta_seconds"] = 0.into();
    fixture.config["compaction.delta_commits"] = 0.into();
    let [mut slow, mut busy] = [0, 1].map(|partition| Worker::open(&fixture, partition));
    slow.write(batch(&rows(0..1, |_| 0, 1))).unwrap();
    busy.write(batch(&rows(1..9, |_| 0, 1))).and_then(|()| busy.commit()).unwrap();
    slow.commit().unwrap();
    fixture.maintain(no_faults()).unwrap();
    let table = fixture.table(no_faults()).unwrap();
    let outstanding = || compaction_plan::outstanding(&table, &table.snapshot().unwrap(), 1).unwrap().len();
    assert_eq!(outstanding(), 1);

    slow.writer.tick().unwrap();
    fixture.maintain(no_faults()).unwrap();
    assert_eq!((outstanding(), fixture.rows(1 << 20).len()), (0, 9));
    slow.writer.tick().unwrap();
    assert_eq!(slow.writer.next_tick(), None);
}
