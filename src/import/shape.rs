//! Says with `include`, `rename`, `computed` and `filter` what a `SELECT` says with its list and its condition.

use std::collections::BTreeMap;

use super::{
    remark::{Place, Refusal},
    sql::Term,
};

#[derive(Debug, Clone, Default)]
pub(super) struct Shape {
    pub(super) include: Vec<String>,
    /// Only a sink can leave out metadata columns, so this is never common to all.
    pub(super) exclude: Vec<String>,
    pub(super) rename: BTreeMap<String, String>,
    pub(super) computed: BTreeMap<String, String>,
    pub(super) filter: Option<String>,
}

impl Shape {
    /// `outputs` are the sink's columns. With `keeps_others`, the source's columns reach the sink besides them.
    pub(super) fn of(outputs: &[(String, Term)], filters: &[Term], keeps_others: bool) -> Result<Self, Refusal> {
        let mut shape = Self::default();
        let mut by_name = BTreeMap::new();
        for (name, term) in outputs {
            if name.contains('*') || term.column().is_some_and(|column| column.contains('*')) {
                return Err(term.place.refusal(format!("a `*` in the name of the column `{name}` would be a pattern")));
            }
            if by_name.insert(name.as_str(), term).is_some() {
                return Err(term.place.refusal(format!("two columns are named `{name}`")));
            }
        }
        for (name, term) in outputs {
            // `rename` moves a column, so it does not serve if the old name is still needed.
            let can_move =
                |column: &str| !keeps_others && !by_name.contains_key(column) && !shape.rename.contains_key(column);
            match term.column() {
                Some(column) if column == name => shape.include.push(column.into()),
                Some(column) if can_move(column) && !column.contains('.') => {
                    shape.include.push(column.into());
                    shape.rename.insert(column.into(), name.clone());
                }
                _ => drop(shape.computed.insert(name.clone(), term.checked()?)),
            }
        }
        if keeps_others {
            shape.include.clear();
        } else if shape.include.is_empty() {
            // An empty list would let every column pass.
            shape.include.extend(shape.computed.keys().cloned());
        }
        filters.iter().try_for_each(|filter| filter.checked().map(drop))?;
        shape.filter = Term::all_of(filters).map(|filter| filter.checked()).transpose()?;
        Ok(shape)
    }

    /// The names under which `key` lists these columns of the sink.
    pub(super) fn key(&self, columns: &[String], place: &Place) -> Result<Vec<String>, Refusal> {
        let name_of = |column: &String| {
            let renamed = self.rename.iter().find(|(_, new)| *new == column).map(|(old, _)| old);

            let name = renamed.or(self.keeps(column).then_some(column)).cloned();
            name.ok_or_else(|| place.refusal(format!("the key column `{column}` is not among the table's columns")))
        };
        columns.iter().map(name_of).collect()
    }

    /// Whether a column of the source, or its replacement, reaches the sink.
    fn keeps(&self, column: &String) -> bool {
        self.include.is_empty() || self.include.contains(column) || self.computed.contains_key(column)
    }

    /// A table's metadata columns pass whatever `include` says, so those that this sink does not take are excluded.
    pub(super) fn beside_metadata(&self, metadata: &BTreeMap<String, String>) -> Self {
        Self { exclude: metadata.keys().filter(|column| !self.keeps(column)).cloned().collect(), ..self.clone() }
    }

    pub(super) fn has_expressions(&self) -> bool {
        self.filter.is_some() || !self.computed.is_empty()
    }

    /// Takes out of the shapes what all of them say.
    pub(super) fn take_common(shapes: &mut [Self]) -> Self {
        let Some(mut common) = shapes.first().cloned() else { return Self::default() };
        common.exclude.clear();
        for shape in shapes.iter() {
            if shape.include != common.include {
                common.include.clear();
            }
            common.filter.take_if(|filter| shape.filter.as_ref() != Some(filter));
            common.rename.retain(|column, name| shape.rename.get(column) == Some(name));
            common.computed.retain(|column, text| shape.computed.get(column) == Some(text));
        }
        for shape in shapes {
            if !common.include.is_empty() {
                shape.include.clear();
            }
            shape.filter.take_if(|_| common.filter.is_some());
            shape.rename.retain(|column, _| !common.rename.contains_key(column));
            shape.computed.retain(|column, _| !common.computed.contains_key(column));
        }
        common
    }
}
