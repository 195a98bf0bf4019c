//! The stage around a sink that only stores rows, and that shows them before their commit.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use anabranch_api::{
    Buffered, ChangeBatch, CommitPolicy, Cursor, Durable, FilePath, Location, Lookup, Op, OpenContext, Opened,
    Position, Result, RowStream, RowValues, Shape, Sink, Split, Unchanged, Writer, json_rows, lock, row_stream,
};
use arrow_array::{
    ArrayRef, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    cast::AsArray,
    types::{Int32Type, Int64Type},
};
use arrow_schema::Schema;
use async_trait::async_trait;
use tempfile::TempDir;

use super::{fill::fill, table_scan, with_completion};

/// The sink refuses a row with this key.
const REFUSED: i64 = 666;

#[derive(Clone)]
struct Table(Arc<Mutex<(RecordBatch, Position)>>);

#[async_trait]
impl Sink for Table {
    fn target(&self) -> String {
        "memory".into()
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy::every(Duration::ZERO)
    }

    async fn position(&self) -> Result<Position> {
        Ok(lock(&self.0).1.clone())
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        let (rows, position) = lock(&self.0).clone();
        Ok(Opened::new(self.clone(), position, (rows.num_columns() > 0).then(|| rows.schema())))
    }

    async fn read(&self, _: usize) -> Result<RowStream> {
        Ok(row_stream(lock(&self.0).0.clone()))
    }
}

#[async_trait]
impl Writer for Table {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        assert!(batch.unchanged.is_empty() && !batch.ops.contains(&Op::FormerKey));
        let ids = batch.rows.column(0).as_primitive::<Int64Type>();
        if let Some(row) = ids.iter().position(|id| id == Some(REFUSED)) {
            return Err(batch.refuse(row, "refused"));
        }
        let rows = &mut lock(&self.0).0;
        *rows = batch.apply_to(rows, &["id".into()])?;
        Ok(())
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        lock(&self.0).1 = position.position().clone();
        Ok(position.confirm())
    }
}

/// One record of the table `(id bigint, text string)`.
#[derive(Debug, Clone)]
enum Record {
    Put(i64, String),
    PartialUpdate(i64),
    Delete(i64),
    /// The two halves of a change of key.
    Departure(i64),
    Arrival {
        from: i64,
        to: i64,
    },
    /// A change of key in one record.
    Move {
        from: i64,
        to: i64,
    },
}

fn split() -> Split {
    Split { stream: "s".into(), partition: 0 }
}

/// The records from the offset `first` on.
fn batch(first: usize, records: &[Record]) -> ChangeBatch {
    let mut rows = Vec::new();
    let mut moved = Vec::new();
    for (offset, record) in (first as u64..).zip(records) {
        moved.extend(matches!(record, Record::Departure(_)).then_some(rows.len()));
        let changes = match *record {
            Record::Put(id, _) | Record::PartialUpdate(id) => vec![(Op::Upsert, id)],
            Record::Delete(id) | Record::Departure(id) => vec![(Op::Delete, id)],
            Record::Arrival { from, to } => vec![(Op::Upsert, to), (Op::FormerKey, from)],
            Record::Move { from, to } => vec![(Op::Upsert, to), (Op::FormerKey, from), (Op::Delete, from)],
        };
        let text = if let Record::Put(_, text) = record { Some(text) } else { None };
        rows.extend(changes.into_iter().map(|(op, id)| (op, id, text, offset)));
    }
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)));
    let texts: ArrayRef = Arc::new(StringArray::from_iter(rows.iter().map(|row| row.2)));
    let left_out = rows.iter().map(|row| row.0 == Op::Upsert && row.2.is_none()).collect();
    ChangeBatch {
        rows: RecordBatch::try_from_iter([("id", ids), ("text", texts)]).unwrap(),
        ops: rows.iter().map(|row| row.0).collect(),
        unchanged: vec![Unchanged { column: 1, rows: left_out }],
        moved,
        new_keys: Default::default(),
        facts: Default::default(),
        split: split(),
        offsets: rows.iter().map(|row| row.3).collect(),
    }
}

fn position(offset: usize) -> Buffered {
    Buffered::new(Position::new(None, [(split(), Cursor::at(offset as u64))]))
}

struct Rig {
    table: Table,
    shape: Shape,
    state: TempDir,
}

impl Rig {
    fn new() -> Self {
        let empty = (RecordBatch::new_empty(Arc::new(Schema::empty())), Position::default());
        Self { table: Table(Arc::new(Mutex::new(empty))), shape: Shape::default(), state: TempDir::new().unwrap() }
    }

    async fn open(&self) -> Result<Opened> {
        let context = OpenContext::new(1 << 20, false);
        let folder = Location::parse(&FilePath(self.state.path().into())).unwrap();
        let opened = self.table.open(&context).await?;
        let sink = Arc::new(self.table.clone());
        with_completion(
            sink.capabilities().deleted_rows,
            sink,
            opened,
            &context,
            vec!["id".into()],
            &self.shape,
            Some(&folder),
        )
        .await
    }

    /// Writes the records with a new writer, and commits them.
    async fn load(&self, first: usize, records: &[Record]) {
        let mut writer = self.open().await.unwrap().writer;
        writer.write(batch(first, records)).await.unwrap();
        writer.commit(position(first + records.len())).await.unwrap();
    }

    fn rows(&self) -> BTreeMap<i64, String> {
        let rows = &lock(&self.table.0).0;
        let ids = rows.column(0).as_primitive::<Int64Type>().values().iter().copied();
        ids.zip(rows.column(1).as_string::<i32>().iter().map(|text| text.unwrap().to_owned())).collect()
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state.path().join("deleted")).into_iter().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }
}

/// Changes to a few keys, and the table that they leave.
fn source(random: &mut fastrand::Rng) -> (Vec<Record>, BTreeMap<i64, String>) {
    let mut records = Vec::new();
    let mut table = BTreeMap::new();
    for number in 0..50 {
        let [from, to] = [(); 2].map(|()| random.i64(0..4));
        let put = Record::Put(from, format!("text {number}"));
        match (random.u8(..7), table.remove(&from)) {
            (0, _) => records.push(Record::Delete(from)),
            (1 | 2, Some(text)) => {
                records.push(Record::PartialUpdate(from));
                table.insert(from, text);
            }
            (3..=5, Some(text)) if to != from && !table.contains_key(&to) => {
                let [departure, arrival] = [Record::Departure(from), Record::Arrival { from, to }];
                match random.u8(..4) {
                    0 => records.push(Record::Move { from, to }),
                    1 => records.extend([departure, arrival]),
                    2 => records.extend([arrival, departure]),
                    _ => {
                        records.extend([departure, put, arrival]);
                        table.insert(from, format!("text {number}"));
                    }
                }
                table.insert(to, text);
            }
            _ => {
                records.push(put);
                table.insert(from, format!("text {number}"));
            }
        }
    }
    (records, table)
}

#[tokio::test]
async fn any_batches_commits_and_crashes_leave_the_sources_rows_and_no_copy() {
    for seed in 0..std::env::var("ANABRANCH_TEST_SEEDS").map_or(30, |count| count.parse().unwrap()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (records, expected) = source(&mut random);
        let rig = Rig::new();
        loop {
            let Opened { mut writer, position: stored, .. } = rig.open().await.unwrap();
            let mut offset = stored.position().offset(&split()).unwrap_or(0) as usize;
            if offset == records.len() {
                break;
            }
            while offset < records.len() && random.u8(..6) > 0 {
                let end = records.len().min(offset + random.usize(1..6));
                let written = writer.write(batch(offset, &records[offset..end])).await;
                written.unwrap_or_else(|error| panic!("seed {seed}, offset {offset}: {error}"));
                offset = end;
                if random.u8(..4) == 0 {
                    writer.commit(position(offset)).await.unwrap();
                }
            }
        }
        assert_eq!((rig.rows(), rig.files()), (expected, vec![]), "seed {seed}");
    }
}

#[tokio::test]
async fn a_refused_row_is_named_as_the_lane_knows_it_and_its_values_stay_for_another_try() {
    let rig = Rig::new();
    rig.load(0, &[Record::Put(1, "one".into()), Record::Put(2, "two".into()), Record::Departure(2)]).await;
    let records = [Record::Move { from: 1, to: 3 }, Record::Arrival { from: 2, to: REFUSED }];
    let mut writer = rig.open().await.unwrap().writer;
    assert_eq!(writer.write(batch(3, &records)).await.unwrap_err().row(), Some(3));
    writer.write(batch(3, &records[..1])).await.unwrap();
    writer.commit(position(5)).await.unwrap();
    rig.load(4, &[Record::Arrival { from: 2, to: 4 }]).await;
    assert_eq!(rig.rows(), [(3, "one".into()), (4, "two".into())].into());
}

#[tokio::test]
async fn a_crash_between_the_removal_of_two_halves_does_not_harm_the_next_change_of_that_key() {
    let rig = Rig::new();
    rig.load(0, &[Record::Put(1, "first".into()), Record::Departure(1)]).await;
    let mut writer = rig.open().await.unwrap().writer;
    writer.write(batch(2, &[Record::Arrival { from: 1, to: 2 }])).await.unwrap();
    rig.table.clone().commit(position(3)).await.unwrap();
    fs::remove_file(&rig.files()[0]).unwrap();

    rig.load(3, &[Record::Put(1, "second".into()), Record::Departure(1)]).await;
    rig.load(5, &[Record::Arrival { from: 1, to: 3 }]).await;
    assert_eq!(rig.rows(), [(2, "first".into()), (3, "second".into())].into());
}

#[tokio::test]
async fn a_tombstone_that_repeats_the_delete_leaves_no_copy_for_the_next_change_of_that_key() {
    let first_change = [Record::Arrival { from: 1, to: 2 }, Record::Departure(1), Record::Departure(1)];
    for cut in 1..=first_change.len() {
        let rig = Rig::new();
        rig.load(0, &[Record::Put(1, "first".into())]).await;
        let mut writer = rig.open().await.unwrap().writer;
        writer.write(batch(1, &first_change[..cut])).await.unwrap();
        writer.commit(position(1 + cut)).await.unwrap();
        writer.write(batch(1 + cut, &first_change[cut..])).await.unwrap();
        writer.commit(position(4)).await.unwrap();
        assert!(rig.files().is_empty(), "cut at {cut}");

        rig.load(4, &[Record::Put(1, "second".into())]).await;
        rig.load(5, &[Record::Arrival { from: 1, to: 3 }, Record::Departure(1)]).await;
        assert_eq!(rig.rows(), [(2, "first".into()), (3, "second".into())].into(), "cut at {cut}");
    }
}

#[tokio::test]
async fn a_column_that_is_excluded_by_now_is_not_copied_with_its_row() {
    let mut rig = Rig::new();
    rig.load(0, &[Record::Put(1, "private".into())]).await;
    rig.shape.exclude = vec!["text".into()];
    let departure = batch(1, &[Record::Departure(1)]);
    let rows = departure.rows.project(&[0]).unwrap();
    let mut writer = rig.open().await.unwrap().writer;
    writer.write(ChangeBatch { rows, unchanged: Vec::new(), ..departure }).await.unwrap();
    assert!(!String::from_utf8_lossy(&fs::read(&rig.files()[0]).unwrap()).contains("private"));
}

#[tokio::test]
async fn an_idle_writer_removes_expired_files_unless_a_replay_needs_them() {
    let rig = Rig::new();
    let records = [Record::Put(1, "one".into()), Record::Departure(1)];
    let make_old = |age| fs::File::open(&rig.files()[0]).unwrap().set_modified(SystemTime::now() - age).unwrap();
    let day = Duration::from_secs(24 * 3600);
    rig.open().await.unwrap().writer.write(batch(0, &records)).await.unwrap();
    make_old(2 * day);
    rig.open().await.unwrap().writer.tick().await.unwrap();
    assert_eq!(rig.files().len(), 1);

    make_old(Duration::ZERO);
    rig.load(0, &records).await;
    make_old(day - Duration::from_millis(200));
    let mut writer = rig.open().await.unwrap().writer;
    while let Some(due) = writer.tick().await.unwrap() {
        tokio::time::sleep_until(due.into()).await;
    }
    assert_eq!(rig.files().len(), 0);
}

#[tokio::test]
async fn a_damaged_file_stops_the_table_with_a_hint_that_works() {
    let rig = Rig::new();
    rig.load(0, &[Record::Put(1, "one".into()), Record::Departure(1)]).await;
    let file = rig.files().remove(0);
    let mut content = fs::read(&file).unwrap();
    *content.last_mut().unwrap() ^= 1;
    fs::write(&file, content).unwrap();
    assert!(rig.open().await.err().unwrap().to_string().contains("is damaged"));
    fs::remove_file(file).unwrap();
    let mut writer = rig.open().await.unwrap().writer;
    assert!(writer.write(batch(2, &[Record::Arrival { from: 1, to: 2 }])).await.unwrap_err().awaits_whole_row());
}

#[test]
fn a_column_takes_the_sinks_type_if_a_stored_value_needs_it() {
    let filled = |incoming: ArrayRef, stored: ArrayRef| {
        let mut changes = batch(0, &[Record::Put(1, String::new()), Record::PartialUpdate(2)]);
        changes.rows = RecordBatch::try_from_iter([("id", changes.rows.column(0).clone()), ("v", incoming)]).unwrap();
        let rows = fill(&changes, &[(1, [(1, stored)].into())].into()).unwrap().rows;
        json_rows::keys(&rows, &["v".into()]).unwrap().concat()
    };
    let ints = Arc::new(Int32Array::from(vec![Some(1), None]));
    assert_eq!(filled(ints, Arc::new(Int64Array::from(vec![1 << 40]))), r#"{"v":1}{"v":1099511627776}"#);
    let lists = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)]), None]));
    assert_eq!(filled(lists, Arc::new(StringArray::from(vec!["[2]"]))), r#"{"v":"[1]"}{"v":"[2]"}"#);
}

/// A writer with a look-up, which notes the size of each batch that it gets.
struct Indexed(Table, Arc<Mutex<Vec<usize>>>);

#[async_trait]
impl Writer for Indexed {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        lock(&self.1).push(batch.data_bytes());
        self.0.write(batch).await
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        Some(self)
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.0.commit(position).await
    }
}

#[async_trait]
impl Lookup for Indexed {
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        let key = ["id".to_owned()];
        let keys = json_rows::keys(&batch.rows, &key)?;
        let wanted = Vec::from_iter(rows.iter().map(|&row| keys[row].as_str()));
        table_scan::find(self.0.read(0).await?, &key, &wanted, columns).await
    }
}

#[tokio::test]
async fn long_values_are_filled_in_a_part_at_a_time() {
    const MEMORY_BYTES: usize = 200_000;
    let text = |id: i64| format!("{id:02000}");
    let ids = 1000..1400;
    let rig = Rig::new();
    rig.load(0, &Vec::from_iter(ids.clone().map(|id| Record::Put(id, text(id))))).await;

    let context = OpenContext::new(MEMORY_BYTES, false);
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let opened = rig.table.open(&context).await.unwrap();
    let opened = Opened { writer: Box::new(Indexed(rig.table.clone(), sizes.clone())), ..opened };
    let folder = Location::parse(&FilePath(rig.state.path().into())).unwrap();
    let sink = Arc::new(rig.table.clone());
    let mut writer = with_completion(
        sink.capabilities().deleted_rows,
        sink,
        opened,
        &context,
        vec!["id".into()],
        &rig.shape,
        Some(&folder),
    )
    .await
    .unwrap()
    .writer;
    let changes = ids.clone().flat_map(|from| match from % 3 {
        0 => vec![Record::PartialUpdate(from), Record::Move { from, to: -from }],
        1 => vec![Record::Departure(from), Record::Arrival { from, to: -from }],
        _ => vec![Record::Arrival { from, to: -from }, Record::Departure(from)],
    });
    writer.write(batch(400, &Vec::from_iter(changes))).await.unwrap();
    writer.commit(position(1200)).await.unwrap();
    assert_eq!(rig.rows(), ids.map(|id| (-id, text(id))).collect());
    assert!(lock(&sizes).iter().all(|&bytes| bytes < MEMORY_BYTES), "{sizes:?}");
    assert!(rig.files().is_empty());
}
