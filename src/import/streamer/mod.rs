//! A job of Hudi Streamer: its command line, its properties and its schema files. It is one flow.

mod avro;
mod command;
mod flags;
mod source;
mod transformer;

use std::collections::BTreeSet;

use anabranch_config_schema::syntax;

use self::flags::Flags;
use super::{
    flow::{Connector, FILTER_ON_PLAIN_ROWS, Flow, Table, table_name},
    hudi,
    input::{Input, Kind, pairs_of},
    remark::{Place, Refusal, Remarks},
    settings::{Setting, Settings, items, variable},
    shape::Shape,
    sql::{Relation, Term},
};

const QUERY: &str = "hoodie.streamer.transformer.sql";
const SOURCE_SCHEMA: &str = "hoodie.streamer.schemaprovider.source.schema.file";
const TARGET_SCHEMA: &str = "hoodie.streamer.schemaprovider.target.schema.file";
const MAX_INCLUDES: usize = 64;

/// Flags that are a setting of the sink.
const SINK_FLAGS: [(&str, &str); 10] = [
    ("--target-base-path", "path"),
    ("--target-table", hudi::TABLE_NAME),
    ("--table-type", "table.type"),
    ("--storage-type", "table.type"),
    ("--op", hudi::OPERATION),
    ("--source-ordering-field", hudi::ORDERING),
    ("--source-ordering-fields", hudi::ORDERING),
    ("--payload-class", hudi::PAYLOAD),
    ("--merge-mode", hudi::MERGE_MODE),
    ("--base-file-format", "hoodie.table.base.file.format"),
];

/// Flags that change when work is done, and not the rows.
const SCHEDULING_FLAGS: [&str; 9] = [
    "--max-pending-*",
    "--*-scheduling-*",
    "--retry-*",
    "--max-retry-count",
    "--post-write-termination-strategy-class",
    "--allow-commit-on-no-checkpoint-change",
    "--force-empty-sync",
    "--ingestion-metrics-class",
    "--source-limit",
];

pub(super) fn flow(inputs: &[Input], remarks: &mut Remarks) -> Result<Flow, Refusal> {
    let script = inputs.iter().find(|input| input.kind == Kind::StreamerCommand);
    let main = script.or(inputs.iter().find(|input| input.kind == Kind::Properties));
    let Some(place) = main.map(Input::start) else {
        return Err(inputs[0].start().refusal("a schema is no job; give Streamer's command line or properties too"));
    };
    let Flags { given: mut flags, properties: overrides } = match script {
        Some(script) => Flags::of(&command::words(script)?, remarks)?,
        None => Flags::default(),
    };
    let mut properties = properties(inputs, flags.take("--props"))?;
    properties.extend(with_new_names(overrides));
    if script.is_none() {
        let text = "without Streamer's command line, the source's format is a guess, and a transformer or payload \
                    class is not seen; import its script too";
        remarks.ask(&place, text);
    }

    let mut own = Remarks::default();
    let (source, from) = source::of(flags.take("--source-class"), &mut properties, &place, &mut own)?;
    let query = query(&mut flags, &mut properties, script.is_some(), &mut own)?;
    let mut columns = columns(inputs, &mut flags, &mut properties, query.is_some(), &mut own)?;
    let mut rows = Relation { is_open: columns.is_empty(), ..Relation::default() };
    rows.columns = columns.iter().map(|(name, _)| (name.clone(), Term::of_column(name, &place))).collect();
    if let Some(query) = &query {
        rows = transformer::rows(query, &rows)?;
    }
    let terms = rows.columns.iter().map(|(_, term)| term).chain(&rows.filters);
    let reads: BTreeSet<_> = terms.flat_map(|term| term.reads.iter()).collect();
    columns.retain(|(name, _)| reads.contains(name));
    let shape = Shape::of(&rows.columns, &rows.filters, rows.is_open)?;

    hudi::use_our_names(&mut properties);
    let key = match properties.take(hudi::RECORD_KEY) {
        Some(key) if key.value.contains('.') => return Err(key.place.refusal("a nested field cannot be a key")),
        Some(key) => shape.key(&items(&key.value), &key.place)?,
        None => Vec::new(),
    };
    if let Some(query) = query.filter(|_| shape.filter.is_some() && !key.is_empty()) {
        own.ask(&query.place, FILTER_ON_PLAIN_ROWS);
    }
    let mut job = Settings::default();
    let zone = flags.take(flags::TIME_ZONE);
    let mut sink = sink(flags, properties, !key.is_empty(), &place, &mut own)?;
    if key.is_empty() {
        let unset = |refusal: Refusal| place.refusal(format!("set `{}`: {}", hudi::RECORD_KEY, refusal.reason));
        hudi::keep_every_row(&mut sink, &place, &mut own).map_err(unset)?;
    }
    let target = sink.value(hudi::TABLE_NAME).unwrap_or("table").to_owned();
    // A name that a variable gives is not known now.
    let name = if target == table_name(&target) { target } else { "table".into() };
    job.set("name", &name, &place);
    match zone {
        Some(zone) => job.set("time-zone", zone.value, &zone.place),
        None if shape.has_expressions() => {
            own.ask(&place, "expressions take times in UTC; set `time-zone` if Spark ran in another zone");
        }
        None => {}
    }
    let table = Table { name: name.clone(), from, key, columns: columns.into_iter().collect(), ..Table::default() };
    Ok(Flow { target: name, place, job, source, table, shape, sink: Connector::new("hudi", sink), remarks: own })
}

/// The file that a setting names. It may be on another machine, so it must be among those to import.
fn named_by<'a>(inputs: &'a [Input], setting: &Setting) -> Result<&'a Input, Refusal> {
    let missing =
        || setting.place.refusal(format!("import the file that `{}` names too, under the same name", setting.key));
    inputs.iter().find(|input| input.is_named_by(&setting.value)).ok_or_else(missing)
}

/// What the files say. Each beats those that it includes, and a later one beats an earlier one.
fn properties(inputs: &[Input], named: Option<Setting>) -> Result<Settings, Refusal> {
    let mut files: Vec<_> = inputs.iter().filter(|input| input.kind == Kind::Properties).collect();
    if let Some(named) = named {
        files = if files.len() == 1 { files } else { vec![named_by(inputs, &named)?] };
    }
    let mut properties = Settings::default();
    let mut included = Vec::new();
    for file in files {
        if !included.contains(&file.name()) {
            add_file(file, inputs, &mut properties, &mut included)?;
        }
    }
    Ok(properties)
}

fn add_file<'a>(
    file: &'a Input,
    inputs: &'a [Input],
    properties: &mut Settings,
    included: &mut Vec<&'a str>,
) -> Result<(), Refusal> {
    let root =
        syntax::parse_properties(&file.text).map_err(|error| file.place_of(error.span.start).refusal(error.message))?;
    // This bounds the number of keys.
    file.settings(pairs_of(&root))?;
    for pair in pairs_of(&root) {
        let mut line = file.settings(std::slice::from_ref(pair))?;
        if let Some(include) = line.take("include") {
            let other = named_by(inputs, &include)?;
            included.push(other.name());
            if included.len() > MAX_INCLUDES {
                return Err(include.place.refusal("the files include each other without end"));
            }
            add_file(other, inputs, properties, included)?;
        }
        properties.extend(with_new_names(line));
    }
    Ok(())
}

fn with_new_names(mut properties: Settings) -> Settings {
    properties.rename_prefix("hoodie.deltastreamer.", "hoodie.streamer.");
    properties
}

/// The transformer's query. Without the command line, the query's presence says that it is used.
fn query(
    flags: &mut Settings,
    properties: &mut Settings,
    has_script: bool,
    remarks: &mut Remarks,
) -> Result<Option<Setting>, Refusal> {
    match flags.take("--transformer-class") {
        Some(class) if class.value.trim() == "org.apache.hudi.utilities.transform.SqlQueryBasedTransformer" => {
            properties.require(QUERY, &class.place).map(Some)
        }
        Some(class) => {
            Err(class.place.refusal("of the transformers, only a lone `SqlQueryBasedTransformer` is imported"))
        }
        None if has_script => {
            properties.drop_all(&[QUERY], "the command names no transformer", remarks);
            Ok(None)
        }
        None => Ok(properties.take(QUERY)),
    }
}

/// The columns of the source's schema file. Empty if the records themselves say which they have.
fn columns(
    inputs: &[Input],
    flags: &mut Settings,
    properties: &mut Settings,
    has_query: bool,
    remarks: &mut Remarks,
) -> Result<Vec<(String, String)>, Refusal> {
    let class = flags.take("--schemaprovider-class");
    let provider = class.as_ref().map(|it| it.value.trim().trim_start_matches("org.apache.hudi.utilities.schema."));
    if let Some(class) =
        class.as_ref().filter(|_| !matches!(provider, Some("FilebasedSchemaProvider" | "SchemaRegistryProvider")))
    {
        return Err(class
            .place
            .refusal("of the schema providers, only those for files and for a registry are imported"));
    }
    for url in properties.take_all(|setting| setting.key.starts_with("hoodie.streamer.schemaprovider.registry.")).iter()
    {
        let text = "each record is written with all of its fields; set `include` and `columns` if the schema";
        remarks.ask(&url.place, format!("{text} at `{}` has others", url.key));
    }
    let (source, target) = (properties.take(SOURCE_SCHEMA), properties.take(TARGET_SCHEMA));
    let Some(source) = source.filter(|_| provider != Some("SchemaRegistryProvider")) else { return Ok(Vec::new()) };
    let columns = avro::columns(named_by(inputs, &source)?)?;
    if let Some(target) = target.filter(|target| target.value != source.value) {
        if has_query {
            remarks.ask(
                &target.place,
                "the query decides the columns and their types; check that this schema has the same",
            );
        } else if avro::columns(named_by(inputs, &target)?)? != columns {
            return Err(target.place.refusal("the target's schema has other columns than the source's"));
        }
    }
    Ok(columns)
}

/// `flags` and `properties` are those that nothing else has taken.
fn sink(
    mut flags: Settings,
    mut settings: Settings,
    has_key: bool,
    place: &Place,
    remarks: &mut Remarks,
) -> Result<Settings, Refusal> {
    settings.rename("hoodie.streamer.ingestion.targetBasePath", "path");
    for (flag, key) in SINK_FLAGS {
        if let Some(flag) = flags.take(flag) {
            settings.set(key, flag.value, &flag.place);
        }
    }
    settings.set_default("path", variable("HUDI_BASE_PATH"), place);
    if let Some(flag) = flags.take("--min-sync-interval-seconds").filter(|flag| !flag.is("0")) {
        settings.set("commit-interval", format!("{}s", flag.value), &flag.place);
    }
    if let Some(flag) = flags.take("--filter-dupes") {
        settings.set(hudi::OPERATION, "insert", &flag.place);
        settings.set(hudi::DUPLICATES, "DROP", &flag.place);
    }
    if let Some(flag) = flags.take("--disable-compaction") {
        settings.set("compaction.delta_commits", "0", &flag.place);
    }
    for flag in flags.take_all(|flag| ["--enable-sync", "--enable-hive-sync"].contains(&&*flag.key)).iter() {
        settings.set("hive_sync.enabled", "true", &flag.place);
    }
    if let Some(flag) = flags.take("--sync-tool-classes") {
        settings.set("hoodie.meta.sync.client.tool.class", flag.value, &flag.place);
    }
    if let Some(flag) = flags.take("--checkpoint") {
        remarks.ask(&flag.place, "`--checkpoint` is not carried over; `anabranch seek` moves the position");
    }
    if flags.take("--continuous").is_none() {
        remarks.ask(place, "run the job with `--once`, unless Streamer ran with `--continuous`");
    }
    if has_key {
        ask_about_ordering(&settings, place, remarks);
    }
    flags.drop_all(&SCHEDULING_FLAGS, "it only changes when work is done", remarks);
    flags.drop_all(
        &["--commit-on-errors"],
        "a bad record stops the table, unless `on-bad-record` sets it aside",
        remarks,
    );
    if let Some(flag) = flags.iter().next() {
        return Err(flag.place.refusal(format!("`{}` is not known, and may change the rows", flag.key)));
    }
    hudi::adapt(&mut settings, &hudi::SPARK, place, remarks);
    Ok(settings)
}

/// Streamer's defaults for this have changed between Hudi's releases.
fn ask_about_ordering(settings: &Settings, place: &Place, remarks: &mut Remarks) {
    let key = hudi::ORDERING;
    let is_stated = [hudi::PAYLOAD, hudi::MERGE_MODE].iter().any(|key| settings.get(key).is_some());
    match settings.get(key) {
        None => remarks
            .ask(place, format!("the source's order decides; set `{key}` if Streamer ordered by its default, `ts`")),
        Some(field) if !is_stated => {
            let text = "a change with a smaller ordering value loses, as in Hudi 1.x; to let the later one win, as \
                        Streamer 0.x did between commits, take out";
            remarks.ask(&field.place, format!("{text} `{key}`"));
        }
        Some(_) => {}
    }
}
