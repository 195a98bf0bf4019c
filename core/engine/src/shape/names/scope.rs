//! The columns of a table, or the fields of one of its rows, and which of them a source's name belongs to.

use std::collections::HashMap;

use anabranch_api::{Naming, names::are_alike};

#[derive(Debug, Default)]
pub(super) struct Scope {
    pub(super) columns: Vec<Column>,
    /// Indexes into `columns`, by the stored name in lower case.
    by_name: HashMap<String, Vec<usize>>,
}

#[derive(Debug, Default)]
pub(super) struct Column {
    pub(super) stored: String,
    /// The name that feeds it, after `rename`. `None` until that is known.
    pub(super) source: Option<String>,
    /// It may hold values that came under another spelling.
    pub(super) may_be_mixed: bool,
    pub(super) fields: Scope,
}

/// A column of a batch, or a field of a row.
pub(super) struct Given<'a> {
    pub(super) name: &'a str,
    /// If this is false, the column has no values, and is listed only because earlier records or a sink had it.
    pub(super) is_in_source: bool,
    /// What `rename` makes of this name in another letter case.
    pub(super) renamed_like: Option<&'a str>,
}

/// When a name cannot have its column, this is the other name that has it.
pub(super) type Rival = String;

impl Scope {
    pub(super) fn add(&mut self, column: Column) -> usize {
        self.by_name.entry(column.stored.to_lowercase()).or_default().push(self.columns.len());
        self.columns.push(column);
        self.columns.len() - 1
    }

    fn alike(&self, name: &str) -> impl Iterator<Item = usize> + use<'_> {
        self.by_name.get(&name.to_lowercase()).into_iter().flatten().copied()
    }

    /// The column that has this very name, in the source if that is known.
    fn exact(&self, name: &str, naming: &Naming) -> Option<usize> {
        let mut candidates = self.alike(name).chain(self.alike(&(naming.fit)(name)));
        candidates.find(|&index| self.columns[index].source.as_ref().unwrap_or(&self.columns[index].stored) == name)
    }

    /// The column that a name goes to, unless the records show it to be another.
    pub(super) fn find(&self, name: &str, naming: &Naming) -> Option<usize> {
        self.exact(name, naming).or_else(|| self.alike(&(naming.fit)(name)).next())
    }

    /// Finds or adds the column for a name that the config states, which is never taken for another's spelling where
    /// the sink has room for both.
    pub(super) fn declare(&mut self, name: &str, naming: &Naming) -> usize {
        let stored = (naming.fit)(name).into_owned();
        let is_it = |&index: &usize| !naming.tells_case_apart || self.columns[index].stored == stored;
        let found = self.exact(name, naming).or_else(|| self.alike(&stored).find(is_it));
        found.unwrap_or_else(|| self.add(Column { stored, ..Column::default() }))
    }

    /// Gives each name a column, and adds those that are new. Two spellings of a name share theirs, unless `are_two`
    /// says of their indexes that the source has both.
    pub(super) fn place(
        &mut self,
        given: &[Given<'_>],
        naming: &Naming,
        are_two: impl Fn(usize, usize) -> bool,
    ) -> Vec<Result<usize, Rival>> {
        let mut places: Vec<_> = given.iter().map(|given| self.exact(given.name, naming)).collect();
        for (given, place) in given.iter().zip(&places) {
            place.iter().for_each(|&index| self.columns[index].claim(given));
        }
        let place = |index: usize| {
            if let Some(place) = places[index] {
                return Ok(place);
            }
            let rival_in = |column: usize| {
                let is_rival = |&other: &usize| places[other] == Some(column) && are_two(index, other);
                (0..given.len()).find(is_rival).map(|other| given[other].name)
            };
            let place = self.place_new_name(&given[index], naming, rival_in)?;
            places[index] = Some(place);
            Ok(place)
        };
        (0..given.len()).map(place).collect()
    }

    fn place_new_name<'a>(
        &mut self,
        given: &Given<'_>,
        naming: &Naming,
        rival_in: impl Fn(usize) -> Option<&'a str>,
    ) -> Result<usize, Rival> {
        let stored = (naming.fit)(given.name).into_owned();
        let alike = self.alike(&stored).next();
        let is_in_use = |&index: &usize| self.columns[index].source.is_some() || self.columns[index].may_be_mixed;
        let renamed = given.renamed_like.and_then(|name| self.find(name, naming)).filter(is_in_use);
        if let Some(index) = alike.or(renamed) {
            let is_free = self.alike(&stored).all(|other| self.columns[other].stored != stored);
            let has_room = alike.is_none() || (naming.tells_case_apart && is_free);
            let column = &mut self.columns[index];
            let rival = rival_in(index);
            let is_spelling = alike.is_none() || column.source.as_ref().is_none_or(|name| are_alike(name, given.name));
            if is_spelling && rival.is_none() {
                column.may_be_mixed |= given.is_in_source && column.source.is_some();
                if alike.is_some() {
                    column.claim(given);
                }
                return Ok(index);
            }
            // A new column would lack the values that this name has had in the other one.
            if !has_room || (is_spelling && column.may_be_mixed) {
                return Err(rival.or(column.source.as_deref()).unwrap_or(&column.stored).to_owned());
            }
        }
        let mut column = Column { stored, ..Column::default() };
        column.claim(given);
        Ok(self.add(column))
    }
}

impl Column {
    fn claim(&mut self, given: &Given<'_>) {
        if given.is_in_source && self.source.is_none() {
            self.source = Some(given.name.to_owned());
        }
    }
}
