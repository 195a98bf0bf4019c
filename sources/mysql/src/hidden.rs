//! Follows the columns that the config hides through their renames, so that none passes under a new name.
//!
//! The catalog gives a column no lasting id, so only the statements in the binlog tell which one it was.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::{Error, Result, TableSpec, lock, names};
use anabranch_client_mysql::{GtidSet, binlog::Event};
use serde::{Deserialize, Serialize};

use crate::{
    config::MADE_UP_SERVER_IDS,
    server::Server,
    settings::{Settings, dump_error},
    stream::statement::{Effect, EffectKind, Statement},
};

/// What is known of one table's hidden columns.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hidden {
    /// The columns that were not decoded, as of the last look at the catalog.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) left_out: BTreeSet<String>,
    /// The hidden names that each renamed column has had, by its name at the stream's place.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    former_names: BTreeMap<String, BTreeSet<String>>,
}

/// What the stream knew at one place in the binlog.
#[derive(Default)]
pub(crate) struct Known {
    pub(crate) gtids: GtidSet,
    /// By the names of the job's tables. Those that hide nothing are missing.
    pub(crate) tables: BTreeMap<String, Hidden>,
}

/// A statement may write the name of a column or an index in any letter case.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

impl Hidden {
    /// `effects` are those of one statement on this table. Its renames happen at once, so two columns can swap names.
    pub(crate) fn follow<'a>(&mut self, spec: &TableSpec, effects: impl Iterator<Item = &'a Effect>) {
        let before = self.former_names.clone();
        let mut renamed = Vec::new();
        for effect in effects {
            let EffectKind::ColumnMoved { from, to } = &effect.kind else { continue };
            self.former_names.retain(|name, _| !is_same_name(name, from));
            // A pattern may have hidden the column in another letter case than the statement's.
            let lower_case = to.as_ref().filter(|to| !is_same_name(to, from)).map(|_| from.to_lowercase());
            let earlier = before.iter().filter(|(name, _)| is_same_name(name, from));
            let earlier = earlier.flat_map(|(name, former)| former.iter().chain([name]));
            let spellings = spec.shape.in_sinks.iter().chain([&spec.shape]);
            let spellings = spellings.flat_map(|shape| shape.listed().chain(&shape.computed));
            let spellings = spellings.chain(&self.left_out).chain([from]).chain(&lower_case);
            let names = spellings.filter(|name| is_same_name(name, from)).chain(earlier);
            let hidden = BTreeSet::from_iter(names.filter(|name| spec.shape.hides(name)).cloned());
            renamed.extend(to.clone().filter(|_| !hidden.is_empty()).map(|to| (to, hidden)));
        }
        self.former_names.extend(renamed);
    }

    /// Refuses a table if one of its `columns` would now reach a sink that it was kept from.
    pub(crate) fn check<'a>(&self, spec: &TableSpec, columns: impl Iterator<Item = &'a String>) -> Result<()> {
        for now in columns {
            let is_exposed = |before: &&String| {
                let mut shapes = spec.shape.in_sinks.iter().chain([&spec.shape]);
                shapes.any(|shape| shape.hides(before) && !shape.hides(now) && !shape.is_named_to_pass(now))
            };
            if let Some(before) = self.former_names.get(now).into_iter().flatten().find(is_exposed) {
                let cause = format!("column `{before}`, which is kept from a sink, was renamed to `{now}`");
                return Err(Error::failed(cause).with_hint(format!(
                    "add `{now}` to `exclude` or `computed`, or let it pass with `include: ['*', {}]`, and run again",
                    names::in_yaml(now)
                )));
            }
        }
        Ok(())
    }

    /// What holds at the binlog's present end. A snapshot needs that, since it may be ahead of the stream.
    pub(crate) async fn at_present(server: &Server, settings: &Settings, spec: &TableSpec) -> Result<Self> {
        let known = {
            let known = lock(&server.hidden);
            known.tables.get(&spec.name).map(|hidden| (hidden.clone(), known.gtids.clone()))
        };
        let Some((mut hidden, mut reached)) = known else { return Ok(Self::default()) };
        server.wait_for_commits().await?;
        let end = server.history().await?.executed;
        if reached.includes(&end) {
            return Ok(hidden);
        }
        let name = settings.folded(&server.database, &server.table_of(spec).table);
        let is_on_table = |effect: &&Effect| {
            effect.table.as_ref().is_some_and(|table| settings.folded(&effect.database, table) == name)
        };
        let mut binlog = server.dump(fastrand::u32(MADE_UP_SERVER_IDS), &reached).await?;
        loop {
            match binlog.next().await {
                Ok(Event::Gtid { gtid, .. }) => {
                    reached.insert(&gtid);
                    continue;
                }
                Ok(Event::Other | Event::Heartbeat) => continue,
                Ok(Event::Statement(logged)) => {
                    if let Statement::Definition(effects) = Statement::read(&logged) {
                        hidden.follow(spec, effects.iter().filter(is_on_table));
                    }
                }
                Ok(_) => {}
                Err(error) => return Err(dump_error(server, error).await),
            }
            // DDL is the first thing in its transaction, so the rest of the last one does not matter.
            if reached.includes(&end) {
                return Ok(hidden);
            }
        }
    }
}
