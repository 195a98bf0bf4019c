//! Prints a job. Whatever a name or a value holds, it reads back as the same text, and no secret is printed.

use std::collections::BTreeMap;

use anabranch_config_schema::may_be_secret;

use super::{
    flow::{Connector, Table},
    job::Job,
    remark::{Remark, is_unprintable, one_line},
    settings::{REFERENCE, Setting, Settings, variable},
    shape::Shape,
};

const COMMENT_WIDTH: usize = 118;

pub(super) fn header(files: &[&str], remarks: &[Remark]) -> String {
    let mut text = comment(&format!("Imported from {}.", one_line(&files.join(", "))));
    text += &comment("Stop the old job, and check this file with `anabranch validate --connect` before the first run.");
    if !remarks.is_empty() {
        text += "#\n";
    }
    text.extend(remarks.iter().map(|remark| comment(&remark.to_string())));
    text + "\n"
}

fn comment(line: &str) -> String {
    let mut text = String::from("#");
    let mut width = 0;
    for word in line.split_whitespace() {
        let word_width = word.chars().count() + 1;
        if width > 0 && width + word_width > COMMENT_WIDTH {
            text += "\n#  ";
            width = 2;
        }
        text.extend([" ", word]);
        width += word_width;
    }
    text + "\n"
}

pub(super) fn body(job: &Job) -> String {
    written(job).text
}

/// The environment variables that the config needs, each with a setting that it is for.
pub(super) fn variables(job: &Job) -> Vec<(Setting, String)> {
    written(job).variables
}

fn written(job: &Job) -> Writer {
    let mut out = Writer::default();
    out.settings(0, &job.settings, "job");
    out.text += "state: ./state  # Put this folder on storage that lasts, and give each job its own `name`.\n\n";
    out.open(0, "source");
    out.value(1, "type", job.source.kind);
    out.connector(1, &job.source, job.source.kind);
    out.text += "\n";
    out.open(0, "tables");
    for (table, shape) in &job.tables {
        out.section(1, &table.name, ": {}", |out| out.table(table, shape));
    }
    out.text += "\n";
    out.open(0, "sinks");
    for sink in &job.sinks {
        out.open(1, &sink.name);
        out.value(2, "type", sink.shared.kind);
        out.connector(2, &sink.shared, &sink.name);
        out.section(2, "tables", "", |out| {
            for ((table, _), (own, shape)) in job.tables.iter().zip(&sink.tables) {
                out.section(3, &table.name, "", |out| {
                    out.connector(4, own, &format!("{}_{}", sink.name, table.name));
                    out.shape(4, shape);
                });
            }
        });
    }
    out
}

#[derive(Default)]
struct Writer {
    text: String,
    variables: Vec<(Setting, String)>,
}

impl Writer {
    fn line(&mut self, depth: usize, key: &str, rest: &str) {
        let key = if is_word(key) { key.to_owned() } else { quoted(key) };
        self.text.extend([&*"  ".repeat(depth), &key, rest, "\n"]);
    }

    fn open(&mut self, depth: usize, key: &str) {
        self.line(depth, key, ":");
    }

    /// If `fill` writes nothing, the key is followed by `if_empty`, or is left out where that is empty too.
    fn section(&mut self, depth: usize, key: &str, if_empty: &str, fill: impl FnOnce(&mut Self)) {
        let start = self.text.len();
        self.open(depth, key);
        let opened = self.text.len();
        fill(self);
        if self.text.len() == opened {
            self.text.truncate(start);
            if !if_empty.is_empty() {
                self.line(depth, key, if_empty);
            }
        }
    }

    fn value(&mut self, depth: usize, key: &str, value: &str) {
        let value = escaped(value);
        self.line(depth, key, &format!(": {}", if is_plain(&value) { value } else { quoted(&value) }));
    }

    fn list(&mut self, depth: usize, key: &str, items: &[String]) {
        let item = |item: &String| if is_word(item) { item.clone() } else { quoted(&escaped(item)) };
        if !items.is_empty() {
            self.line(depth, key, &format!(": [{}]", items.iter().map(item).collect::<Vec<_>>().join(", ")));
        }
    }

    fn map(&mut self, depth: usize, key: &str, entries: &BTreeMap<String, String>) {
        self.section(depth, key, "", |out| entries.iter().for_each(|(key, value)| out.value(depth + 1, key, value)));
    }

    /// `owner` starts the names of the variables that take the place of secrets.
    fn settings(&mut self, depth: usize, settings: &Settings, owner: &str) {
        for setting in settings.iter() {
            let is_one_reference =
                setting.value.starts_with(REFERENCE) && setting.value.find('}') == Some(setting.value.len() - 1);
            let value = match may_be_secret(&setting.key, &setting.value) && !is_one_reference {
                true => variable(&variable_name(owner, &setting.key)),
                false => setting.value.clone(),
            };
            let references = value.split(REFERENCE).skip(1);
            let names = references.filter_map(|rest| Some(rest.strip_prefix("{env:")?.split_once('}')?.0.to_owned()));
            self.variables.extend(names.map(|name| (setting.clone(), name)));
            self.value(depth, &setting.key, &value);
        }
    }

    fn connector(&mut self, depth: usize, connector: &Connector, owner: &str) {
        self.settings(depth, &connector.settings, owner);
        self.section(depth, "families", "", |out| {
            connector.families.iter().for_each(|(family, columns)| out.list(depth + 1, family, columns));
        });
    }

    fn table(&mut self, table: &Table, shape: &Shape) {
        if let Some(from) = table.from.as_ref().filter(|from| **from != table.name) {
            self.value(2, "from", from);
        }
        self.list(2, "except", &table.except);
        self.list(2, "key", &table.key);
        self.map(2, "columns", &table.columns);
        self.map(2, "metadata", &table.metadata);
        self.shape(2, shape);
    }

    fn shape(&mut self, depth: usize, shape: &Shape) {
        self.list(depth, "include", &shape.include);
        self.list(depth, "exclude", &shape.exclude);
        self.map(depth, "rename", &shape.rename);
        self.map(depth, "computed", &shape.computed);
        if let Some(filter) = &shape.filter {
            self.value(depth, "filter", filter);
        }
    }
}

fn variable_name(owner: &str, key: &str) -> String {
    let name = format!("{owner}_{}", key.strip_prefix("properties.").unwrap_or(key));
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase()
}

/// Leaves only the importer's own references to be expanded.
fn escaped(value: &str) -> String {
    value.replace("${", "$${").replace(REFERENCE, "$")
}

/// Whether the text needs no quotes as a key or in a list.
fn is_word(text: &str) -> bool {
    is_plain(text) && text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

/// Whether the text needs no quotes as the value of a key.
fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphanumeric() || "_./$(".contains(c))
        && !text.ends_with([':', ' '])
        && !text.contains(|c: char| is_unprintable(c) || (c.is_whitespace() && c != ' '))
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.eq_ignore_ascii_case("null")
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted += "\\n",
            _ if is_unprintable(character) => quoted += &format!("\\u{:04x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use anabranch_config_schema::syntax::{Content, parse_yaml};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::import::input::pairs_of;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn any_text_reads_back(text in "(null|---|[a1 :#'\"\\\\\n\r\t,.~*&!|>%@`({}\\[\\]\u{7f}\u{85}\u{a0}\u{2028}\u{feff}é-]){0,6}") {
            let mut out = Writer { text: comment(&one_line(&text)), ..Writer::default() };
            out.value(0, &text, &text);
            out.list(0, "list", std::slice::from_ref(&text));
            let root = parse_yaml(&out.text).unwrap();
            let [value, list] = pairs_of(&root) else { panic!("{}", out.text) };
            let Content::List(items) = &list.value.content else { panic!("{}", out.text) };
            prop_assert_eq!(&value.key, &text);
            for node in [&value.value, &items[0]] {
                prop_assert!(matches!(&node.content, Content::Text(read) if *read == text), "{}", out.text);
            }
        }
    }
}
