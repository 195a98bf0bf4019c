//! Turns files, variables and `--set`s into entries, and merges the entries by the parameter that each one names.

mod entry;
mod key;
mod locate;
mod merge;
mod stray_key;

use std::path::Path;

use self::entry::Flattener;
pub(crate) use self::{
    entry::{Entry, Layer, Raw},
    locate::Owner,
    merge::{Merged, Written},
};
use crate::{
    Code, Inputs, Origin,
    catalog::{BLOCKS, Catalog, Group, PROFILES},
    diagnostic::{Document, Finding, Report, Span},
    suggest::expected_one_of,
    syntax::{self, read_text},
};

/// The prefix ends in two underscores, because Kubernetes sets variables such as `ANABRANCH_PORT` by itself.
const VARIABLE_PREFIX: &str = "ANABRANCH__";
const MAX_PROFILES: usize = 100;

/// The entries of every layer, including the profiles that were not chosen.
pub(crate) struct Layers {
    entries: Vec<Entry>,
    pub(crate) profiles: Vec<String>,
    /// False if a layer could not be read, so that a key that seems to be missing may be there.
    pub(crate) complete: bool,
}

impl Layers {
    pub(crate) fn read(catalog: &Catalog, inputs: &Inputs<'_, '_>, report: &mut Report) -> Self {
        let mut layers = Self { entries: Vec::new(), profiles: Vec::new(), complete: true };
        for path in inputs.files {
            layers.complete &= layers.read_file(path, report).map_err(|finding| report.add(finding)).is_ok();
        }
        for (name, value) in inputs.variables.iter().filter(|(name, _)| name.starts_with(VARIABLE_PREFIX)) {
            let key = name[VARIABLE_PREFIX.len()..].replace("__", ".");
            let key = if key.contains(char::is_lowercase) { key } else { key.to_lowercase() };
            let document = Document::assignment(Origin::Variable(name.clone()), format!("{name}={value}"));
            let document = report.add_document(document);
            layers.flattener(Layer::Variable, document, report).assignment(&key, name.len(), value);
        }
        inputs.sets.iter().for_each(|assignment| layers.read_set(assignment, report));
        layers.find_profiles(catalog, report);
        if let Some(name) = inputs.profile.filter(|&name| layers.complete && !layers.profiles.iter().any(|p| p == name))
        {
            let help = match &layers.profiles[..] {
                [] => "no file has `profiles`".into(),
                profiles => expected_one_of(name, profiles.iter().map(String::as_str)),
            };
            let message = format!("there is no profile `{name}`");
            report.add(Finding::error(Code::UnknownProfile, Span::new(0, 0..0), PROFILES, message).help(help));
            layers.complete = false;
        }
        layers
    }

    /// The entries that apply under `profile`, weakest first.
    pub(crate) fn under(&self, profile: Option<&str>) -> Vec<&Entry> {
        let applies = |entry: &&Entry| entry.profile.is_none() || entry.profile.as_deref() == profile;
        let mut entries: Vec<_> = self.entries.iter().filter(applies).collect();
        entries.sort_by_key(|entry| entry.layer);
        entries
    }

    fn flattener<'a>(&'a mut self, layer: Layer, document: usize, report: &'a mut Report) -> Flattener<'a> {
        Flattener { layer, document, entries: &mut self.entries, report }
    }

    fn read_file(&mut self, path: &Path, report: &mut Report) -> Result<(), Finding> {
        let text = read_text(path);
        let document = report.add_document(Document::file(path, text.clone().unwrap_or_default()));
        let error = |code, range, message| Finding::error(code, Span::new(document, range), "", message);
        let text =
            text.map_err(|(code, cause)| error(code, 0..0, format!("cannot read `{}`: {cause}", path.display())))?;
        let mut recovered = Vec::new();
        let parsed = syntax::parse(path, &text, &mut recovered);
        if parsed.is_err() || !recovered.is_empty() {
            report.documents[document].hide_values_if_any_is_secret();
        }
        recovered.into_iter().for_each(|found| report.add(error(found.code, found.span, found.message)));
        let root = parsed.map_err(|found| error(found.code, found.span, found.message))?;
        self.flattener(Layer::File, document, report).file(&root)
    }

    fn read_set(&mut self, assignment: &str, report: &mut Report) {
        let document = report.add_document(Document::assignment(Origin::Set, assignment.into()));
        match assignment.split_once('=').filter(|(key, _)| !key.trim().is_empty()) {
            Some((key, value)) => self.flattener(Layer::Set, document, report).assignment(key.trim(), key.len(), value),
            None => {
                report.documents[document].hide_values_if_any_is_secret();
                let finding = Finding::error(
                    Code::Syntax,
                    Span::new(document, 0..assignment.len()),
                    "",
                    "this is not an assignment",
                );
                report.add(finding.help("expected PATH=VALUE, such as `memory-limit=1gb`"));
            }
        }
    }

    /// Moves the entries under `profiles.<name>` to the top, in a layer of their own.
    fn find_profiles(&mut self, catalog: &Catalog, report: &mut Report) {
        let top_keys = || {
            catalog
                .job
                .keys()
                .chain(catalog.flat_job.iter().flat_map(Group::keys))
                .chain(BLOCKS.iter().map(|block| block.key))
        };
        self.entries.retain_mut(|entry| {
            let Some(rest) = entry.key.rest().strip(PROFILES).filter(|rest| !rest.is_empty()) else { return true };
            let split = rest.splits().find(|(_, rest)| top_keys().any(|key| rest.strip(key).is_some()));
            let (name, rest) = split.unwrap_or_else(|| rest.split_by_layout(entry.value.is_empty()));
            let name = name.to_owned();
            let start = rest.start();
            if !self.profiles.contains(&name) {
                if self.profiles.len() == MAX_PROFILES {
                    let message = format!("the config has more than the limit of {MAX_PROFILES} profiles");
                    report.add(Finding::error(Code::LimitExceeded, Span::new(0, 0..0), PROFILES, message));
                    return false;
                }
                self.profiles.push(name.clone());
            }
            entry.key.start_at(start);
            entry.layer = Layer::Profile;
            entry.profile = Some(name);
            true
        });
    }
}
