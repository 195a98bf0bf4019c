//! Validates what is about to be printed. That is also how the importer learns what becomes of each option.

use std::{collections::BTreeSet, io::Write};

use anabranch_config_schema::{Code, Diagnostic, Severity};

use super::{
    flow::Flow,
    job::Job,
    remark::{Place, Refusal, Remarks},
    settings::{Settings, is_among},
    yaml,
};
use crate::config::diagnostics_of;

/// Options that have no bearing on a table's rows. If we cannot honour one, the table is still carried over.
const HARMLESS: &[&str] = &[
    "*hive_sync.*",
    "hoodie.meta.sync.*",
    "*metadata.enable*",
    "*clustering.*",
    "hoodie.clean*",
    "clean.*",
    "hoodie.archive.*",
    "compaction.*",
    "hoodie.compact.inline",
    "hoodie.compact.schedule.inline",
    "hoodie.compaction.strategy",
    "hoodie.write.commit.callback.*",
    "hoodie.write.auto.upgrade",
    "hoodie.table.timeline.timezone",
    "hoodie.datasource.write.reconcile.schema",
    "changelog.enabled",
    "cdc.enabled",
    "hadoop.*",
    "fs.*",
    "sink.parallelism",
    "properties.*.deserializer",
    "properties.*.serializer",
    "properties.enable.auto.commit",
    // These skip bad records. Without them a table stops there, and says so.
    "*ignore-parse-errors",
    "*write.ignore.failed",
    "hoodie.errortable.*",
];

/// Takes out the options that do not matter here. `None` if the flow is not valid even then.
pub(super) fn flow(mut flow: Flow, remarks: &mut Remarks) -> Option<Flow> {
    // A table without a key takes that of its messages, and a changelog notes each key that leaves the filter.
    if flow.sink.settings.has("write-as", "changelog") && flow.source.kind == "kafka" && flow.shape.filter.is_some() {
        let reason = "with a filter and no key, messages that share a key would add rows for deletes; state a key";
        remarks.leave_out(&flow.target, flow.place.refusal(reason));
        return None;
    }
    loop {
        let diagnostics = match validate(&Job::of_one(&flow), &flow.place) {
            Ok(diagnostics) => diagnostics,
            Err(refusal) => {
                remarks.leave_out(&flow.target, refusal);
                return None;
            }
        };
        let mut has_dropped = false;
        for diagnostic in &diagnostics {
            has_dropped |= drop_option(&mut flow, diagnostic);
        }
        if has_dropped {
            continue;
        }
        let errors: Vec<_> = diagnostics.iter().filter(|it| it.severity == Severity::Error).collect();
        for error in &errors {
            let place = place_of(&mut flow, error);
            remarks.leave_out(&flow.target, place.refusal(explanation(error)));
        }
        return errors.is_empty().then_some(flow);
    }
}

/// Checks the whole job, and passes on what `validate` would say of it.
pub(super) fn job(job: &Job, start: &Place, remarks: &mut Remarks) -> Result<(), Refusal> {
    let diagnostics = validate(job, start)?;
    if let Some(error) = diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Error) {
        return Err(start.refusal(format!("the tables do not make a valid job together: {}", explanation(error))));
    }
    for diagnostic in diagnostics.iter().filter(|diagnostic| diagnostic.code != Code::UnresolvedReference) {
        remarks.ask(start, explanation(diagnostic));
    }
    let mut asked = BTreeSet::new();
    for (setting, variable) in yaml::variables(job) {
        if asked.insert(variable.clone()) {
            remarks.ask(&setting.place, format!("set the variable {variable}, for `{}`", setting.key));
        }
    }
    Ok(())
}

fn validate(job: &Job, place: &Place) -> Result<Vec<Diagnostic>, Refusal> {
    let cannot = |cause| place.refusal(format!("cannot write a temporary file to check the config in: {cause}"));
    let mut file = tempfile::NamedTempFile::with_suffix(".yaml").map_err(cannot)?;
    file.write_all(yaml::body(job).as_bytes()).map_err(cannot)?;
    Ok(diagnostics_of(file.path()))
}

/// The section of the flow that a flat key is in, and the key within it.
fn locate<'f, 'k>(flow: &'f mut Flow, key: &'k str) -> (&'f mut Settings, &'k str) {
    if let Some(key) = key.strip_prefix("source.") {
        (&mut flow.source.settings, key)
    } else if let Some(key) = key.strip_prefix(&format!("sinks.{}.", flow.sink.kind)) {
        (&mut flow.sink.settings, key)
    } else {
        (&mut flow.job, key)
    }
}

fn place_of(flow: &mut Flow, diagnostic: &Diagnostic) -> Place {
    let of_flow = flow.place.clone();
    let (settings, key) = locate(flow, &diagnostic.key);
    settings.get(key).map_or(of_flow, |setting| setting.place.clone())
}

fn drop_option(flow: &mut Flow, diagnostic: &Diagnostic) -> bool {
    let (settings, key) = locate(flow, &diagnostic.key);
    let why = match diagnostic.code {
        Code::IgnoredOption => diagnostic.help.clone().unwrap_or_else(|| diagnostic.message.clone()),
        Code::UnsupportedOption if is_among(key, HARMLESS) => explanation(diagnostic),
        // Java's clients pass over the properties that they do not know.
        Code::UnknownKey if is_among(key, HARMLESS) || key.starts_with("properties.") => {
            "it is not a parameter here".into()
        }
        _ => return false,
    };
    let Some(setting) = settings.take(key) else { return false };
    // The note names the key itself.
    let why =
        why.strip_prefix(&format!("`{key}`")).map_or(why.clone(), |rest| format!("it{}", rest.trim_start_matches(':')));
    flow.remarks.dropped(&setting.place, key, &why);
    true
}

fn explanation(diagnostic: &Diagnostic) -> String {
    match &diagnostic.help {
        Some(help) => format!("{}; {help}", diagnostic.message),
        None => diagnostic.message.clone(),
    }
}
