//! Turns the changes of one table into the rows of the job's tables that it feeds.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Result, TableId};
use anabranch_client_postgres::pgoutput::{Relation, Tuple, Value};
use anabranch_database::{Changes, Layout, RowKind, Rows};

use super::{
    generated::{Computed, Generator},
    watch::{Watch, rewrite},
};
use crate::{catalog::Table, server::Server, snapshot::NamedKey, values};

/// A change of one row.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    /// `None` for an insert, and for an update that keeps the replica identity.
    pub(super) old: Option<Tuple<'a>>,
    pub(super) new: Option<Tuple<'a>>,
    pub(super) kind: RowKind,
}

impl<'a> Change<'a> {
    /// The new row. A value that it leaves out is taken from the old one, where that has it.
    pub(super) fn new_values(&self) -> Vec<Value<'a>> {
        let mut values = Vec::from_iter(self.new.iter().flat_map(Tuple::values));
        for (new, old) in values.iter_mut().zip(self.old.iter().flat_map(Tuple::values)) {
            if let (Value::Unchanged, Value::Text(_)) = (&*new, old) {
                *new = old;
            }
        }
        values
    }
}

/// It holds for as long as neither the relation in the log nor the table in the catalog changes.
#[derive(Default)]
pub(super) struct Decoder {
    targets: Vec<Target>,
    /// The number of columns in a change. The generated ones come after these.
    width: usize,
    pub(super) generator: Option<Generator>,
    /// For each enum, its place in a change and its labels.
    labels: Vec<(usize, BTreeSet<Vec<u8>>)>,
}

struct Target {
    id: TableId,
    /// The error says why these changes cannot be followed.
    layout: Result<Arc<Layout>, String>,
    /// Whether the log names the row that an update or a delete is for.
    logs_key: bool,
}

impl Decoder {
    pub(super) async fn new(
        server: &Server,
        watch: &mut Watch,
        relation: &Relation,
        changes: &mut Changes,
    ) -> Result<Self> {
        let Some((table, ids)) = watch.followed.get(&relation.id) else { return Ok(Self::default()) };
        watch.catalog.types.load(server, relation.columns.iter().map(|column| column.type_id)).await?;
        let specs = || ids.iter().map(|&id| (id, &watch.specs[id]));
        let is_missing = |name: &&str| {
            specs().any(|(_, spec)| spec.shape.needs(name))
                && relation.columns.iter().all(|column| column.name != *name)
        };
        let generated = table.columns.iter().filter(|column| column.generation.is_some()).map(|column| &*column.name);
        let generator = match &Vec::from_iter(generated.filter(is_missing))[..] {
            [] => None,
            missing => {
                Some(Generator::new(server, table, relation, missing).await?).filter(|it| !it.columns.is_empty())
            }
        };
        let mut targets = Vec::new();
        for (id, spec) in specs() {
            let logged = relation.columns.iter().map(|column| {
                let dimensions = table.column(&column.name).map_or(0, |column| column.dimensions);
                let data_type =
                    watch.catalog.data_type(spec, &column.name, column.type_id, column.type_modifier, dimensions);
                (column.name.clone(), data_type)
            });
            let generated = generator.iter().flat_map(|it| &it.columns).filter_map(|name| table.column(name));
            let columns = Vec::from_iter(logged.chain(generated.map(|column| watch.catalog.typed(spec, column))));
            let mut layout = Layout::new(spec, watch.catalog.find(spec)?.0, &columns, table.logs_whole_rows());
            // Such a column may be another under a passing name, and so may hold values that are to be left out.
            if let Some(unseen) = relation.columns.iter().find(|column| !watch.has_seen(id, &column.name)) {
                changes.change_table(id, rewrite(&format!("a column `{}` has come and gone", unseen.name)))?;
                layout.iter_mut().for_each(|layout| layout.columns.retain(|column| watch.has_seen(id, &column.name)));
            }
            let layout = layout.map(Arc::new).map_err(|error| error.message().to_owned());
            targets.push(Target { id, layout, logs_key: logs_key(table, relation, &spec.key) });
        }
        let needed =
            relation.columns.iter().enumerate().filter(|(_, it)| specs().any(|(_, spec)| spec.shape.needs(&it.name)));
        let labels = needed.filter_map(|(place, column)| {
            let labels = watch.catalog.types.labels(column.type_id)?;
            Some((place, labels.iter().map(|(_, label)| label.as_bytes().to_vec()).collect()))
        });
        Ok(Self { targets, width: relation.columns.len(), generator, labels: labels.collect() })
    }

    /// Whether a change has an enum's label that the catalog lacked, and no earlier change had. It is new, or has been
    /// renamed since.
    pub(super) fn meets_new_label(&mut self, change: &Change<'_>) -> bool {
        let mut is_new = false;
        for (place, labels) in &mut self.labels {
            if let Some(Value::Text(label)) = change.new.and_then(|new| new.values().nth(*place))
                && !labels.contains(label)
            {
                labels.insert(label.to_vec());
                is_new = true;
            }
        }
        is_new
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = TableId> {
        self.targets.iter().map(|target| target.id)
    }

    /// The generator, if there is one, must have the change's values ready.
    pub(super) fn decode(
        &mut self,
        server: &Server,
        change: Change<'_>,
        time_ms: i64,
        changes: &mut Changes,
    ) -> Result<()> {
        if self.targets.is_empty() {
            return Ok(());
        }
        if change.old.iter().chain(&change.new).any(|tuple| tuple.len() != self.width) {
            return Err(server.unexpected("a change has other columns than its table"));
        }
        let new = change.new_values();
        let old = Vec::from_iter(change.old.iter().flat_map(Tuple::values));
        let computed = self.generator.as_mut().filter(|_| change.new.is_some()).and_then(|it| it.ready.pop_front());
        for target in &self.targets {
            let layout = match &target.layout {
                Ok(layout) if target.logs_key || change.kind == RowKind::Insert => layout,
                // The catalog shows that this has been mended since, so a snapshot makes up for the change.
                unfit => {
                    let cause =
                        unfit.as_ref().err().map_or("the replica identity lacked the key for a while", String::as_str);
                    changes.change_table(target.id, rewrite(cause))?;
                    continue;
                }
            };
            changes.add_rows(target.id, layout, |rows| {
                let mut record = Record { rows, layout, time_ms };
                match change.kind {
                    RowKind::Delete => record.push_former(&old, RowKind::Delete),
                    kind => record.push_change(&new, &old, computed.as_ref(), kind),
                }
            })?;
        }
        Ok(())
    }
}

/// A partitioned table's relation has the identity of the root, and not that of the partition with the row.
fn logs_key(table: &Table, relation: &Relation, key: &[String]) -> bool {
    table.is_partitioned || relation.columns.iter().all(|column| column.is_identity || !key.contains(&column.name))
}

/// The rows that one change gives.
struct Record<'a> {
    rows: &'a mut Rows,
    layout: &'a Layout,
    time_ms: i64,
}

impl Record<'_> {
    fn push_change(&mut self, new: &[Value<'_>], old: &[Value<'_>], computed: Option<&Computed>, kind: RowKind) {
        let mut is_partial = false;
        for (index, column) in self.layout.columns.iter().enumerate() {
            let text = match (new.get(column.source_index), computed) {
                (Some(Value::Text(text)), _) => Some(*text),
                (Some(Value::Null), _) | (None, None) => None,
                (Some(Value::Unchanged), _) => {
                    self.rows.push_unchanged(index);
                    is_partial = true;
                    continue;
                }
                (None, Some(Ok(texts))) => texts[column.source_index - new.len()].as_deref().map(str::as_bytes),
                (None, Some(Err(cause))) => {
                    self.rows.refuse(index, cause);
                    continue;
                }
            };
            values::push(self.rows, index, &column.data_type, text);
        }
        let key = || self.layout.columns.iter().filter(|column| column.is_key);
        let changes_key =
            !old.is_empty() && key().any(|column| old.get(column.source_index) != new.get(column.source_index));
        if changes_key && is_partial {
            let handle: NamedKey = key()
                .filter_map(|column| match new.get(column.source_index)? {
                    Value::Text(text) => Some((column.name.clone(), String::from_utf8_lossy(text).into_owned())),
                    _ => None,
                })
                .collect();
            self.rows.set_handle(serde_json::json!(handle).to_string());
        }
        self.rows.end_row(kind, self.time_ms);
        if changes_key && is_partial {
            self.push_former(old, RowKind::FormerKey);
        }
        // No row was stored under a key with a null.
        if changes_key && key().all(|column| old.get(column.source_index) != Some(&Value::Null)) {
            self.push_former(old, RowKind::DeleteOfFormerKey);
        }
    }

    fn push_former(&mut self, old: &[Value<'_>], kind: RowKind) {
        for (index, column) in self.layout.columns.iter().enumerate() {
            let text = match old.get(column.source_index) {
                Some(Value::Text(text)) => Some(*text),
                _ => None,
            };
            values::push(self.rows, index, &column.data_type, text);
        }
        self.rows.end_row(kind, self.time_ms);
    }
}
