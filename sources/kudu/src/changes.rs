//! Works out what has happened to a table's definition. None of that shows in a diff scan.

use anabranch_client_kudu::Column;

use crate::checkpoint::{Change, Layout, TabletRange};

/// Bounds the cursor of a table whose columns come and go.
const FORMER_NAMES: usize = 1000;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct ColumnChanges {
    /// They are ordered so that each rename finds its new name free.
    pub(crate) steps: Vec<Change>,
    /// A name has passed to another column, so what a sink has or was just sent under it may be wrong.
    pub(crate) reuses_a_name: bool,
    /// Old rows have values under a new name.
    pub(crate) fills_a_column: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct RangeChanges {
    pub(crate) drops: Vec<Change>,
    /// Tablets that are gone although their range is there. It was dropped and added again, or they were replaced.
    pub(crate) maybe_replaced: Vec<String>,
}

impl Layout {
    /// Updates the layout to the table's columns, and returns what has changed. Returns `None` if nothing has.
    pub(crate) fn follow_columns(&mut self, columns: &[Column]) -> Option<ColumnChanges> {
        let now: Vec<_> = columns.iter().map(|column| (column.id, column.name.clone())).collect();
        if now == self.columns {
            return None;
        }
        let before = std::mem::replace(&mut self.columns, now);
        let mut changes = ColumnChanges::default();
        let mut renames = Vec::new();
        for (id, name) in before.iter().filter(|column| !self.columns.contains(column)) {
            self.former_names.retain(|former| former != name);
            self.former_names.push(name.clone());
            match columns.iter().find(|column| column.id == *id) {
                Some(column) => renames.push((*id, name.clone(), column.name.clone())),
                None => changes.steps.push(Change::DropColumn(name.clone())),
            }
        }
        for column in columns.iter().filter(|column| !before.contains(&(column.id, column.name.clone()))) {
            changes.reuses_a_name |= self.former_names.contains(&column.name);
            changes.fills_a_column |= column.read_default.is_some() || before.iter().any(|(id, _)| *id == column.id);
        }
        self.former_names.drain(..self.former_names.len().saturating_sub(FORMER_NAMES));

        while !renames.is_empty() {
            match renames.iter().position(|(_, _, to)| renames.iter().all(|(_, from, _)| from != to)) {
                Some(free) => {
                    let (_, from, to) = renames.remove(free);
                    changes.steps.push(Change::Rename { from, to });
                }
                // The renames form a cycle, which a temporary name breaks.
                None => {
                    let (id, name, _) = &mut renames[0];
                    let to = format!("anabranch_renaming_{id}");
                    changes.steps.push(Change::Rename { from: std::mem::replace(name, to.clone()), to });
                }
            }
        }
        Some(changes)
    }

    /// Updates the layout to the table's ranges, and returns what has changed.
    pub(crate) fn follow_ranges(&mut self, ranges: Vec<TabletRange>) -> RangeChanges {
        let mut changes = RangeChanges::default();
        for old in &self.ranges {
            let same_bounds = ranges.iter().find(|new| (&new.lower, &new.upper) == (&old.lower, &old.upper));
            let tablets = same_bounds.map_or(&[][..], |new| &new.tablets);
            let gone: Vec<_> = old.tablets.iter().filter(|tablet| !tablets.contains(tablet)).cloned().collect();
            if !gone.is_empty() {
                changes.drops.push(Change::DropRange { lower: old.lower.clone(), upper: old.upper.clone() });
            }
            if same_bounds.is_some() {
                changes.maybe_replaced.extend(gone);
            }
        }
        self.ranges = ranges;
        changes
    }
}

#[cfg(test)]
mod tests {
    use anabranch_client_kudu::ColumnType;

    use super::*;
    use crate::checkpoint::Key;

    /// Each word is a column's id and name. Returns the steps, and whether a name is reused.
    fn follow(layout: &mut Layout, columns: &str) -> (String, bool) {
        let column =
            |word: &str| Column { id: word[..1].parse().unwrap(), ..Column::new(&word[1..], ColumnType::Bool, false) };
        let changes = layout.follow_columns(&columns.split(' ').map(column).collect::<Vec<_>>()).unwrap();
        let steps = changes.steps.iter().map(|step| match step {
            Change::Rename { from, to } => format!("{from}>{to}").replace("anabranch_renaming", ""),
            Change::DropColumn(name) => format!("-{name}"),
            Change::DropRange { .. } => unreachable!(),
        });
        (steps.collect::<Vec<_>>().join(" "), changes.reuses_a_name)
    }

    #[test]
    fn each_rename_finds_its_name_free() {
        for (now, steps, reuses_a_name) in [
            ("1a 2b 3c", "", false),
            ("1c 2b", "a>c", false),
            ("1b 2c", "b>c a>b", true),
            ("1b 2a", "a>_1 b>a _1>b", true),
            ("2a", "-a b>a", true),
            ("1a 3b", "-b", true),
        ] {
            let mut layout = Layout::default();
            follow(&mut layout, "1a 2b");
            assert_eq!(follow(&mut layout, now), (steps.into(), reuses_a_name), "{now}");
        }
    }

    #[test]
    fn a_name_counts_as_reused_in_a_later_window_too() {
        let mut layout = Layout::default();
        follow(&mut layout, "1a 2b");
        assert_eq!(follow(&mut layout, "1a"), ("-b".into(), false));
        assert_eq!(follow(&mut layout, "1a 3b"), (String::new(), true));
    }

    #[test]
    fn a_tablet_that_is_gone_may_be_replaced_unless_its_range_is_gone_too() {
        let lower = Key("a".into());
        let upper = Key("b".into());
        let range = |tablets: [&str; 2]| {
            vec![TabletRange { lower: lower.clone(), upper: upper.clone(), tablets: tablets.map(String::from).into() }]
        };
        let follow = |now| Layout { ranges: range(["1", "2"]), ..Layout::default() }.follow_ranges(now);
        let drops = vec![Change::DropRange { lower: lower.clone(), upper: upper.clone() }];
        assert_eq!(follow(range(["1", "2"])), RangeChanges::default());
        assert_eq!(follow(Vec::new()), RangeChanges { drops, maybe_replaced: Vec::new() });
        assert_eq!(follow(range(["3", "4"])).maybe_replaced, ["1", "2"]);
        assert_eq!(follow(range(["1", "4"])).maybe_replaced, ["2"]);
    }
}
