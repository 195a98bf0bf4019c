//! Gathers the rows of one table, and turns them into steps.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{
    ChangeBatch, Facts, Op, Result, Split, Step, Unchanged, convert_declared, json_rows, names, types,
};
use arrow_array::{BooleanArray, RecordBatch, RecordBatchOptions, StringArray, TimestampMillisecondArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{Field, Schema};

use crate::{Layout, Value, column::ColumnBuilder, resync_command};

/// What a row is. The last two follow an update that has changed the key, in this order, and belong to its record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowKind {
    Snapshot,
    Insert,
    Update,
    /// Only its key has to be true. Its other values are hints.
    Delete,
    /// Needed only if the update leaves values out.
    FormerKey,
    DeleteOfFormerKey,
}

impl RowKind {
    fn op(self) -> Op {
        match self {
            Self::Snapshot | Self::Insert | Self::Update => Op::Upsert,
            Self::Delete | Self::DeleteOfFormerKey => Op::Delete,
            Self::FormerKey => Op::FormerKey,
        }
    }

    fn begins_record(self) -> bool {
        !matches!(self, Self::FormerKey | Self::DeleteOfFormerKey)
    }
}

/// Each row takes one value for each of the layout's columns, in any order, and then [`Self::end_row`].
pub struct Rows {
    layout: Arc<Layout>,
    columns: Vec<ColumnBuilder>,
    kinds: Vec<RowKind>,
    times_ms: Vec<i64>,
    /// For each column, the rows that leave it out.
    unchanged: BTreeMap<usize, Vec<usize>>,
    handles: BTreeMap<usize, String>,
    /// The row, the column and the cause of each value that could not be read.
    refusals: Vec<(usize, usize, String)>,
    bytes: usize,
}

impl Rows {
    pub fn new(layout: Arc<Layout>) -> Self {
        let columns = layout.columns.iter().map(|column| ColumnBuilder::new(&column.data_type)).collect();
        let (kinds, times_ms, unchanged, handles, refusals) = Default::default();
        Self { layout, columns, kinds, times_ms, unchanged, handles, refusals, bytes: 0 }
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    /// About the memory that the values take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn push(&mut self, column: usize, value: &Value<'_>) {
        match self.columns[column].push(value) {
            Ok(bytes) => self.bytes += bytes,
            Err(cause) => self.refuse(column, cause),
        }
    }

    /// Takes the place of a value that the update has left out.
    pub fn push_unchanged(&mut self, column: usize) {
        self.unchanged.entry(column).or_default().push(self.columns[column].len());
        self.columns[column].push_null();
    }

    /// Takes the place of a value that cannot be read, which makes its record bad. `cause` must not hold the value.
    #[cold]
    pub fn refuse(&mut self, column: usize, cause: &str) {
        self.refusals.push((self.columns[column].len(), column, cause.to_owned()));
        self.columns[column].push_null();
        self.bytes += cause.len();
    }

    /// Gives the row that is being pushed its [handle](Facts::ROW_HANDLE).
    pub fn set_handle(&mut self, handle: String) {
        self.bytes += handle.len();
        self.handles.insert(self.len(), handle);
    }

    /// `time_ms` is when the change was committed, or when the snapshot read the row.
    #[inline]
    pub fn end_row(&mut self, kind: RowKind, time_ms: i64) {
        self.kinds.push(kind);
        self.times_ms.push(time_ms);
        self.bytes += 2 * size_of::<i64>();
    }

    /// Numbers the records from `first_offset`. One that cannot be read becomes a [`Step::Bad`] in its place.
    pub fn finish(mut self, split: &Split, first_offset: u64) -> Result<Vec<Step>> {
        let layout = self.layout.clone();
        let refusals = std::mem::take(&mut self.refusals);
        let batch = self.into_batch(split, first_offset)?;
        let mut bad_records = BTreeMap::new();
        for (row, column, cause) in refusals {
            if batch.ops[row] == Op::Upsert || layout.columns[column].is_key {
                bad_records.entry(batch.offsets[row]).or_insert((row, column, cause));
            }
        }
        let mut steps = Vec::new();
        let mut next = first_offset;
        for (offset, (row, column, cause)) in bad_records {
            push_converted(&layout, batch.between(next, offset), &mut steps)?;
            steps.push(bad_record(&layout, &batch, row, column, &cause));
            next = offset + 1;
        }
        push_converted(&layout, if steps.is_empty() { batch } else { batch.between(next, u64::MAX) }, &mut steps)?;
        Ok(steps)
    }

    fn into_batch(self, split: &Split, first_offset: u64) -> Result<ChangeBatch> {
        let Self { layout, columns, kinds, times_ms, unchanged, handles, .. } = self;
        let len = kinds.len();
        let times = TimestampMillisecondArray::from(times_ms).with_timezone("UTC");
        let mut named = Vec::new();
        for (builder, column) in columns.into_iter().zip(&layout.columns) {
            named.push((&column.name, builder.finish(&column.data_type)?));
        }
        named.extend(
            layout.metadata.iter().map(|(name, metadata)| (name, metadata.column(&layout.name, &kinds, &times))),
        );
        let fields = named.iter().map(|(name, array)| Field::new(*name, array.data_type().clone(), true));
        let schema = layout.left_out.attach(types::stated(Schema::new(Vec::from_iter(fields))));
        let arrays = named.into_iter().map(|(_, array)| array).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let rows = RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options)?;

        let offsets = kinds.iter().scan(first_offset, |end, kind| {
            *end += u64::from(kind.begins_record());
            Some(end.saturating_sub(1))
        });
        let offsets = offsets.collect();
        let mut batch = ChangeBatch::new(rows, kinds.iter().map(|kind| kind.op()).collect(), split.clone(), offsets);
        for (column, rows) in unchanged {
            let rows = BooleanBuffer::collect_bool(len, |row| rows.binary_search(&row).is_ok());
            batch.unchanged.push(Unchanged { column, rows });
        }
        if !handles.is_empty() {
            batch.facts.set(Facts::ROW_HANDLE, Arc::new(StringArray::from_iter((0..len).map(|row| handles.get(&row)))));
        }
        if layout.stays_whole && layout.spec.shape.in_sinks.iter().any(|shape| shape.changes_rows) {
            batch.facts.set_flags(Facts::STAYS_WHOLE, BooleanBuffer::new_set(len));
        }
        if layout.spec.wants_change_facts {
            let inserts = kinds.iter().map(|kind| Some(matches!(kind, RowKind::Snapshot | RowKind::Insert)));
            batch.facts.set(Facts::IS_INSERT, Arc::new(BooleanArray::from_iter(inserts)));
            batch.facts.set(Facts::CHANGED_AT, Arc::new(times));
        }
        Ok(batch)
    }
}

/// Adds the batch with the types in `columns`. It is halved until each record that does not fit them stands alone.
fn push_converted(layout: &Layout, mut batch: ChangeBatch, steps: &mut Vec<Step>) -> Result<()> {
    let (Some(&first), Some(&last)) = (batch.offsets.first(), batch.offsets.last()) else { return Ok(()) };
    let (schema, mut arrays, len) = batch.rows.clone().into_parts();
    let mut fields = schema.fields().to_vec();
    for (index, column) in layout.columns.iter().enumerate() {
        let Some(declared) = &column.declared else { continue };
        arrays[index] = match convert_declared(&arrays[index], declared) {
            Ok(converted) => converted,
            Err(_) if first < last => {
                let middle = first.midpoint(last) + 1;
                push_converted(layout, batch.between(first, middle), steps)?;
                return push_converted(layout, batch.between(middle, u64::MAX), steps);
            }
            // A delete needs only its key.
            Err(_) if !column.is_key && !batch.ops.contains(&Op::Upsert) => arrow_array::new_null_array(declared, len),
            Err(misfit) => {
                steps.push(bad_record(layout, &batch, misfit.row, index, &misfit.cause));
                return Ok(());
            }
        };
        fields[index] = Arc::new(Field::new(&column.name, declared.clone(), true));
    }
    if fields[..] != schema.fields()[..] {
        batch.rows =
            RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())), arrays)?;
    }
    steps.push(Step::Rows(batch));
    Ok(())
}

/// The journal keeps nothing else of a bad record, so its cause names the row and the way out.
fn bad_record(layout: &Layout, batch: &ChangeBatch, row: usize, column: usize, cause: &str) -> Step {
    let spec = &layout.spec;
    let may_show_key = !spec.key.is_empty() && !spec.key.iter().any(|name| spec.shape.hides(name));
    let keys = json_rows::keys(&batch.rows.slice(row, 1), &spec.key).ok().filter(|_| may_show_key);
    let key = keys.and_then(|mut keys| keys.pop()).map(|key| format!(", key {key}")).unwrap_or_default();
    let name = &layout.columns[column].name;
    let cause = format!(
        "`{}`{key}, column `{name}`: {cause}; correct the value, or write the column as text with `columns: {{{}: string}}` \
         and a new name in `rename`; then run {}",
        layout.name,
        names::in_yaml(name),
        resync_command(spec),
    );
    Step::Bad { offset: batch.offsets[row], cause }
}

#[cfg(test)]
mod tests {
    use anabranch_api::TableSpec;
    use arrow_schema::DataType;

    use super::*;
    use crate::TableName;

    #[test]
    fn only_the_records_with_a_wrong_value_are_bad() {
        let mut spec = TableSpec::new("t", &["id"]);
        spec.columns.insert("n".into(), DataType::Int8);
        let name = TableName { database: "shop".into(), schema: None, table: "t".into() };
        let columns = ["id", "n"].map(|name| (name.to_owned(), DataType::Int64));
        let mut rows = Rows::new(Arc::new(Layout::new(&Arc::new(spec), &name, &columns, true).unwrap()));
        use RowKind::*;
        let changes = [
            (Insert, Some(1)),
            (Update, Some(300)),
            (DeleteOfFormerKey, Some(1)),
            (Delete, None),
            (Insert, None),
            (Delete, Some(300)),
        ];
        for (id, (kind, value)) in changes.into_iter().enumerate() {
            rows.push(0, &Value::Integer(id as i64));
            match value {
                Some(value) => rows.push(1, &Value::Integer(value)),
                None => rows.refuse(1, "unreadable"),
            }
            rows.end_row(kind, 0);
        }
        let describe = |step: &Step| match step {
            Step::Rows(batch) => format!("{:?} {}", &batch.offsets[..], batch.rows.column(1).data_type()),
            Step::Bad { offset, cause } => format!("{offset} {}", cause.split(": ").next().unwrap()),
            other => panic!("{other:?}"),
        };
        let steps = Vec::from_iter(rows.finish(&Split::default(), 10).unwrap().iter().map(describe));
        let expected = [
            "[10] Int8",
            r#"11 `shop.t`, key {"id":1}, column `n`"#,
            "[12] Int8",
            r#"13 `shop.t`, key {"id":4}, column `n`"#,
            "[14] Int8",
        ];
        assert_eq!(steps, expected);
    }
}
