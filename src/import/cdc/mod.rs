//! A Flink CDC pipeline. Each set of tables that its rules treat alike is a flow.

mod selector;
mod transform;

use anabranch_config_schema::syntax::{self, Content, Pair};

use self::{selector::Selector, transform::Transform};
use super::{
    database::{self, is_plain_name},
    flow::{Connector, Flow, Table, table_name},
    hudi,
    input::{Input, pairs_of},
    remark::{Place, Refusal, Remarks},
    settings::{Setting, Settings, reference},
    sql::Reader,
};

/// Every selector is compared with every other.
const MAX_SELECTORS: usize = 500;

/// An item of `transform` or `route`.
struct Rule {
    tables: Vec<Selector>,
    settings: Settings,
    place: Place,
}

struct Pipeline {
    job: Settings,
    /// Our source and the database, if all captured tables are in one that we can read.
    database: Option<(&'static str, String)>,
    source_options: Settings,
    source_place: Place,
    /// The metadata that holds the first part of a table's name.
    namespace: &'static str,
    captured: Vec<Selector>,
    excluded: Vec<Selector>,
    sink: Connector,
    sink_place: Place,
    transforms: Vec<Rule>,
    routes: Vec<Rule>,
    reader: Reader,
}

pub(super) fn flows(input: &Input, remarks: &mut Remarks) -> Result<Vec<Flow>, Refusal> {
    let root =
        syntax::parse_yaml(&input.text).map_err(|error| input.place_of(error.span.start).refusal(error.message))?;
    let pipeline = Pipeline::read(input, pairs_of(&root), remarks)?;
    let of_rules = pipeline.transforms.iter().chain(&pipeline.routes).flat_map(|rule| &rule.tables);
    let mut selectors: Vec<&Selector> = Vec::new();
    for selector in pipeline.captured.iter().chain(of_rules) {
        if selectors.len() > MAX_SELECTORS {
            return Err(input
                .start()
                .refusal(format!("the pipeline names more than the limit of {MAX_SELECTORS} tables")));
        }
        // Only captured tables are read, so a wider selector needs no entry besides theirs.
        let is_wider =
            pipeline.captured.iter().all(|captured| selector.covers(captured) || !selector.may_overlap(captured));
        let is_needed = pipeline.captured.contains(selector) || !is_wider;
        if is_needed && !selectors.contains(&selector) && !pipeline.excluded.iter().any(|it| it.covers(selector)) {
            selectors.push(selector);
        }
    }
    let source = pipeline.source(&selectors, remarks);
    let mut flows = Vec::new();
    for selector in &selectors {
        match pipeline.flow(&source, selector, &selectors, &input.start()) {
            Ok(flow) => flows.push(flow),
            Err(refusal) => remarks.leave_out(&selector.pattern, refusal),
        }
    }
    Ok(flows)
}

impl Pipeline {
    fn read(input: &Input, blocks: &[Pair], remarks: &mut Remarks) -> Result<Self, Refusal> {
        let place_of = |pair: &Pair| input.place_of(pair.key_span.start);
        let known = ["source", "sink", "transform", "route", "pipeline"];
        if let Some(other) = blocks.iter().find(|block| !known.contains(&&*block.key)) {
            return Err(place_of(other).refusal(format!("`{}` is no part of a Flink CDC pipeline", other.key)));
        }
        let block = |key: &str| blocks.iter().find(|block| block.key == key);
        let section = |key: &str| -> Result<_, Refusal> {
            let block =
                block(key).ok_or_else(|| input.start().refusal(format!("a Flink CDC pipeline needs a `{key}`")))?;
            Ok((input.settings(pairs_of(&block.value))?, place_of(block)))
        };

        let (mut source, place) = section("source")?;
        let kind = source.require("type", &place)?;
        let namespace = match &*kind.value.to_lowercase() {
            "mysql" => "source.database",
            "postgres" | "oracle" | "sqlserver" => "source.schema",
            _ => return Err(kind.place.refusal("only `mysql`, `postgres`, `oracle` and `sqlserver` are imported")),
        };
        let tables = source.require("tables", &place)?;
        let captured = Selector::all_in(&tables)?;
        let database = only_database(&kind, &tables);
        let excluded = source.take("tables.exclude").map(|setting| exact_selectors(&setting)).transpose()?;
        if let Some(list) = source.get("metadata.list") {
            return Err(list.place.refusal("`metadata.list` is not imported; a table's `metadata` adds such columns"));
        }
        source.take("name");

        let (mut sink, sink_place) = section("sink")?;
        let kind = sink.require("type", &sink_place)?;
        let other_sink =
            "the sink is not Hudi, HBase or Kudu; to import the rest, make it `type: hudi` with only a `path`";
        let kind =
            ["hudi", "hbase", "kudu"].into_iter().find(|name| kind.is(name)).ok_or(kind.place.refusal(other_sink))?;
        sink.take("name");
        sink.rename_prefix("table.properties.", "");

        let mut reader = Reader::new(transform::difference);
        let job = job_settings(input, block("pipeline").map_or(&[], |it| pairs_of(&it.value)), &mut reader, remarks)?;
        Ok(Self {
            job,
            database,
            source_options: source,
            source_place: place,
            namespace,
            captured,
            excluded: excluded.unwrap_or_default(),
            sink: Connector::new(kind, sink),
            sink_place,
            transforms: rules(input, block("transform"))?,
            routes: rules(input, block("route"))?,
            reader,
        })
    }

    /// The database itself, if an entry for each of these selectors takes just its captured tables, one by one.
    fn source(&self, selectors: &[&Selector], remarks: &mut Remarks) -> Connector {
        let is_direct = |selector: &&Selector| {
            selector.is_exact
                && self.captured.iter().any(|captured| captured.covers(selector))
                && !self.merges(selector)
        };
        let options = self.source_options.clone();
        if let Some((kind, name)) = self.database.as_ref().filter(|_| selectors.iter().all(is_direct)) {
            return database::direct(kind, name, options, &self.source_place, remarks);
        }
        let topics: Vec<_> = self.captured.iter().map(|selector| selector.regex.clone()).collect();
        database::through_debezium(&topics, options, &self.source_place, remarks)
    }

    /// Whether a route leads all tables of a pattern to one.
    fn merges(&self, selector: &Selector) -> bool {
        let Ok(Some(route)) = only_rule(&self.routes, selector, "route") else { return false };
        let own_name = reference("table");
        !selector.is_one_table() && routed(route, &own_name).is_ok_and(|(_, name)| !name.contains(&own_name))
    }

    /// The flow of the tables that `selector` matches, and no narrower one among `all`.
    fn flow(&self, source: &Connector, selector: &Selector, all: &[&Selector], start: &Place) -> Result<Flow, Refusal> {
        let mut remarks = Remarks::default();
        let transform_rule = only_rule(&self.transforms, selector, "transform")?;
        let route = only_rule(&self.routes, selector, "route")?;
        let place = transform_rule.or(route).map_or(start, |rule| &rule.place);
        let read = |rule: &Rule| Transform::of(rule.settings.clone(), self.namespace, &self.reader, &rule.place);
        let transform = transform_rule.map(read).transpose()?.unwrap_or_default();
        if let Some(rule) = transform_rule {
            transform::ask_about_nulls(&rule.settings, &mut remarks);
        }

        let (database, name) = selector.parts();
        let own_name = if selector.is_one_table() { name.to_owned() } else { reference("table") };
        let (database, name) = match route {
            Some(route) => routed(route, &own_name)?,
            None => (database.to_owned(), own_name.clone()),
        };
        let is_merged = self.merges(selector);
        let others = all.iter().filter(|other| **other != selector && other.may_overlap(selector));
        let mut table = Table { key: transform.key, metadata: transform.metadata, ..Table::default() };
        if selector.is_one_table() || is_merged {
            table.name = table_name(if is_merged { &name } else { selector.parts().1 });
            table.from = Some(selector.pattern.clone());
        } else {
            table.name = selector.pattern.clone();
            let narrower = others.clone().filter(|other| selector.covers(other) && !other.is_one_table());
            table.except = narrower.copied().chain(&self.excluded).map(|it| it.pattern.clone()).collect();
        }
        if is_merged && table.key.is_empty() {
            return Err(
                place.refusal("tables that are merged need their key stated; add a transform with `primary-keys`")
            );
        }
        let has_exceptions = others.clone().any(|other| !other.covers(selector))
            || self.excluded.iter().any(|other| other.may_overlap(selector));
        if is_merged && has_exceptions {
            return Err(place.refusal("some of the merged tables are excluded, or have rules of their own"));
        }
        if database.contains('*') {
            remarks.ask(
                place,
                "the sink's names leave out the database, so no two databases may have a table of one name",
            );
        }

        let mut sink = self.sink.clone();
        sink.settings.extend(transform.sink_options);
        let database = Some(database).filter(|database| !database.contains('*'));
        self.name_target(&mut sink, database.as_deref(), &name, &transform.partitions, &mut remarks)?;
        let (job, source) = (self.job.clone(), source.clone());
        let target = selector.pattern.clone();
        Ok(Flow { target, place: place.clone(), job, source, table, shape: transform.shape, sink, remarks })
    }

    fn name_target(
        &self,
        sink: &mut Connector,
        database: Option<&str>,
        name: &str,
        partitions: &[String],
        remarks: &mut Remarks,
    ) -> Result<(), Refusal> {
        let place = &self.sink_place;
        let joined = |separator: &str| database.into_iter().chain([name]).collect::<Vec<_>>().join(separator);
        if sink.kind != "hudi" {
            sink.settings.set("table-name", joined(if sink.kind == "hbase" { ":" } else { "." }), place);
            sink.settings.set_default("create-table", "true", place);
            return match partitions.is_empty() {
                true => Ok(()),
                false => Err(place.refusal("`partition-keys` are carried over only to Hudi")),
            };
        }
        let settings = &mut sink.settings;
        hudi::use_our_names(settings);
        let root = settings.require("path", place)?;
        settings.set("path", format!("{}/{}", root.value.trim_end_matches('/'), joined("/")), &root.place);
        settings.set(hudi::TABLE_NAME, name, place);
        if !partitions.is_empty() {
            settings.set(hudi::PARTITION, partitions.join(","), place);
        }
        settings.set_default("table.type", "MERGE_ON_READ", place);
        settings.set_default("index.type", "BUCKET", place);
        hudi::adapt(settings, &hudi::FLINK, place, remarks);
        hudi::keep_keys_unique(settings);
        Ok(())
    }
}

/// Our source for a pipeline's `kind`, and the database that all of its `tables` name.
fn only_database(kind: &Setting, tables: &Setting) -> Option<(&'static str, String)> {
    let (ours, parts) = [("mysql", 2), ("postgres", 3)].into_iter().find(|(name, _)| kind.is(name))?;
    let database_of = |selector: &str| {
        let selector = selector.trim().replace(r"\.", "*");
        let name = selector.split('.').next().filter(|_| selector.split('.').count() == parts)?;
        is_plain_name(name).then(|| name.to_owned())
    };
    let mut databases = tables.value.split(',').map(database_of);
    let first = databases.next()??;
    databases.all(|other| other.as_ref() == Some(&first)).then_some((ours, first))
}

fn exact_selectors(setting: &Setting) -> Result<Vec<Selector>, Refusal> {
    let selectors = Selector::all_in(setting)?;
    match selectors.iter().all(|selector| selector.is_exact) {
        true => Ok(selectors),
        false => Err(setting.place.refusal(format!(r"in `{}`, only names and `\.*` can be carried over", setting.key))),
    }
}

fn job_settings(
    input: &Input,
    pairs: &[Pair],
    reader: &mut Reader,
    remarks: &mut Remarks,
) -> Result<Settings, Refusal> {
    let (functions, others): (Vec<_>, Vec<_>) =
        pairs.iter().cloned().partition(|pair| ["user-defined-function", "model"].contains(&&*pair.key));
    for pair in &functions {
        let items =
            if let Content::List(items) = &pair.value.content { items } else { std::slice::from_ref(&pair.value) };
        for item in items {
            let function = input.settings(pairs_of(item))?;
            reader.own_functions.extend(function.value("name").or(function.value("model-name")).map(str::to_uppercase));
        }
    }
    let mut pipeline = input.settings(&others)?;
    let mut job = Settings::default();
    if let Some(name) = pipeline.take("name") {
        job.set("name", table_name(&name.value), &name.place);
    }
    if let Some(zone) = pipeline.take("local-time-zone") {
        job.set("time-zone", zone.value, &zone.place);
    }
    match pipeline.take("schema.change.behavior") {
        Some(it) if it.is("exception") => job.set("on-schema-change", "stop", &it.place),
        Some(it) if it.is("evolve") || it.is("try_evolve") => job.set("on-drop", "apply", &it.place),
        Some(it) if !it.is("lenient") => {
            return Err(it
                .place
                .refusal("a schema change cannot be ignored; list the columns in a projection instead"));
        }
        _ => {}
    }
    pipeline.drop_all(&["*"], "it is a setting of Flink's runtime", remarks);
    Ok(job)
}

fn rules(input: &Input, block: Option<&Pair>) -> Result<Vec<Rule>, Refusal> {
    let items = match block.map(|block| (&block.value.content, block)) {
        None | Some((Content::Null, _)) => return Ok(Vec::new()),
        Some((Content::List(items), _)) if items.len() <= MAX_SELECTORS => items,
        Some((_, block)) => {
            let reason = format!("expected a list of at most {MAX_SELECTORS} rules in `{}`", block.key);
            return Err(input.place_of(block.key_span.start).refusal(reason));
        }
    };
    let rule = |item: &syntax::Node| {
        let place = input.place_of(item.span.start);
        let mut settings = input.settings(pairs_of(item))?;
        settings.take("description");
        let tables = Selector::all_in(&settings.require("source-table", &place)?)?;
        Ok(Rule { tables, settings, place })
    };
    items.iter().map(rule).collect()
}

/// The rule for the tables of `selector`. A narrower rule has an entry of its own.
fn only_rule<'a>(rules: &'a [Rule], selector: &Selector, kind: &str) -> Result<Option<&'a Rule>, Refusal> {
    let mut found = None;
    for rule in rules {
        let is_narrower = |other: &Selector| other.is_exact && selector.covers(other);
        if !rule.tables.iter().any(|other| other.covers(selector)) {
            if rule.tables.iter().any(|other| other.may_overlap(selector) && !is_narrower(other)) {
                let reason =
                    format!(r"this {kind} may apply to only some of the tables; name them with no more than `\.*`");
                return Err(rule.place.refusal(reason));
            }
        } else if found.replace(rule).is_some() {
            return Err(rule.place.refusal(format!("a second {kind} applies to it, and a table can have only one")));
        }
    }
    Ok(found)
}

/// The database and the table that a route leads to.
fn routed(route: &Rule, own_name: &str) -> Result<(String, String), Refusal> {
    let mut settings = route.settings.clone();
    let target = settings.require("sink-table", &route.place)?;
    let symbol = settings.take("replace-symbol").map(|setting| setting.value).filter(|symbol| !symbol.is_empty());
    expect_no_more(settings, &route.place)?;
    let mut parts = target.value.trim().rsplit('.');
    match (parts.next(), parts.next()) {
        (Some(name), Some(database)) if !target.value.contains('$') => {
            Ok((database.into(), symbol.map_or(name.into(), |symbol| name.replace(&symbol, own_name))))
        }
        _ => Err(target
            .place
            .refusal("expected `database.table` in `sink-table`, with no groups of a regular expression")),
    }
}

fn expect_no_more(rule: Settings, place: &Place) -> Result<(), Refusal> {
    let Some(other) = rule.iter().next() else { return Ok(()) };
    Err(place.at_line(other.place.line).refusal(format!("`{}` cannot be carried over", other.key)))
}
