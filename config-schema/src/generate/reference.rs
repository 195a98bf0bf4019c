//! The reference, as Markdown pages and as text for a terminal.

use serde_json::Value;

use crate::{
    Catalog, Code, ForeignOption, Group, Parameter,
    catalog::{BLOCKS, Block, Kind, Support},
    suggest::{alternatives, nearest_key},
    values::plain_text,
};

const DIAGNOSTICS: &str = "diagnostics";
const PARAMETER_COLUMNS: [&str; 5] = ["Parameter", "Type", "Required", "Default", "Description"];
/// A longer list of values or keys goes below its table.
const MAX_LISTED_IN_ROW: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Text,
    /// Each page starts with a first-level heading.
    Markdown,
}

/// A page for each group, and one for the codes of diagnostics.
pub fn all(catalog: &Catalog, style: Style) -> String {
    let pages = catalog.groups().map(|(prefix, group)| group_page(catalog, prefix, group, style));
    pages.chain([codes_page(style)]).collect::<Vec<_>>().join("\n")
}

/// Explains a parameter, by its own key or its path from the top; a group; another tool's option; or a code.
/// The error is the nearest topic that there is.
pub fn explain<'c>(catalog: &'c Catalog, topic: &str, style: Style) -> Result<String, Option<&'c str>> {
    let found = |entries: Vec<String>| Some(entries.join("\n")).filter(|text| !text.is_empty());
    let named = |name: &str| name.eq_ignore_ascii_case(topic);
    let is_about = |prefix: &str, group: &Group| {
        let block = prefix.split('.').next().unwrap_or(prefix);
        named(group.name) || named(&group.title) || named(block) || named(&format!("{block}s"))
    };
    let pages = catalog.groups().filter(|(prefix, group)| is_about(prefix, group));
    // The longest key wins, or `table.type` would be explained as `type`.
    let matches: Vec<_> = (catalog
        .groups()
        .flat_map(|(prefix, group)| group.parameters.iter().map(move |p| (prefix, group, p))))
    .filter(|(_, group, parameter)| !catalog.is_flat_job(group) || catalog.job.parameter(&parameter.key).is_none())
    .filter(|(prefix, _, parameter)| names(topic, prefix, &parameter.key, parameter.is_map()))
    .collect();
    let longest = matches.iter().map(|(_, _, parameter)| parameter.key.len()).max();
    let parameters = matches.iter().filter(|(_, _, parameter)| Some(parameter.key.len()) == longest);
    let foreign = catalog.groups().filter_map(|(prefix, group)| {
        let is_named = |key: &str| names(topic, prefix, key.trim_end_matches(".*"), key.ends_with('*'));
        let (key, option) = group.foreign_keys().filter(|(key, _)| is_named(key)).max_by_key(|(key, _)| key.len())?;
        Some(format!("`{key}` is not a parameter of the {}. {}: {}.\n", group.title, verdict(option), option.advice))
    });
    let codes = Code::ALL.iter().filter(|code| named(code.name()));
    let entry = |&(prefix, group, parameter): &(&str, &Group, &Parameter)| match style {
        Style::Text => format!("{prefix}{} ({})\n{}", parameter.key, group.title, text_entry(parameter)),
        Style::Markdown => parameter_table(&[parameter], []),
    };
    (found(parameters.map(entry).collect()))
        .or_else(|| found(pages.map(|(prefix, group)| group_page(catalog, prefix, group, style)).collect()))
        .or_else(|| found(foreign.collect()))
        .or_else(|| found(codes.map(|code| format!("{}\n", code.meaning())).collect()))
        .or_else(|| BLOCKS.iter().find(|block| named(block.key)).map(|block| format!("{}\n", block.description)))
        .or_else(|| named(DIAGNOSTICS).then(|| codes_page(style)))
        .ok_or_else(|| {
            let topics = catalog.groups().flat_map(|(_, group)| group.keys().chain([group.name]));
            let mut tails = [topic].into_iter().chain(topic.match_indices('.').take(4).map(|(at, _)| &topic[at + 1..]));
            tails.find_map(|tail| nearest_key(tail, topics.clone().chain(Code::ALL.iter().map(|code| code.name()))))
        })
}

/// Whether `topic` is `key`, with or without the path of its section in front.
fn names(topic: &str, prefix: &str, key: &str, takes_more: bool) -> bool {
    let is_key = |rest: &str| {
        rest.strip_prefix(key).is_some_and(|more| more.is_empty() || (takes_more && more.starts_with('.')))
    };
    is_key(topic)
        || match prefix.split_once("<name>") {
            Some((block, _)) => topic
                .strip_prefix(block)
                .is_some_and(|rest| rest.match_indices('.').any(|(at, _)| is_key(&rest[at + 1..]))),
            None => topic.strip_prefix(prefix).is_some_and(is_key),
        }
}

fn heading(title: &str, style: Style) -> String {
    let title = title[..1].to_uppercase() + &title[1..];
    match style {
        Style::Text => format!("{title}\n{}\n\n", "=".repeat(title.len())),
        Style::Markdown => format!("# {title}\n\n"),
    }
}

fn group_page(catalog: &Catalog, prefix: &str, group: &Group, style: Style) -> String {
    let place = match prefix.strip_suffix('.') {
        Some(section) => format!("These keys go under `{section}`."),
        None => "These keys go at the top of a config.".into(),
    };
    let introduction = format!("{} {place}", group.description);
    let blocks = BLOCKS.iter().filter(|_| prefix.is_empty() && !catalog.is_flat_job(group));
    let page = heading(&group.title, style);
    if style == Style::Text {
        let entries =
            group.parameters.iter().map(|parameter| format!("\n{}\n{}", parameter.key, text_entry(parameter)));
        let blocks = blocks.map(|block| format!("\n{}\n{}", block.key, wrap(block.description, "  ")));
        return page + &wrap(&introduction, "") + &entries.chain(blocks).collect::<String>();
    }
    if catalog.is_flat_job(group) {
        let prefixes = catalog.flat_job_prefixes();
        let family =
            |parameter: &Parameter| prefixes.iter().find(|&&prefix| parameter.key.split('.').next() == Some(prefix));
        let tables = prefixes.iter().map(Some).chain([None]).map(|prefix| {
            let title = prefix.map_or("As in any job".into(), |prefix| code(prefix));
            let parameters = Vec::from_iter(group.parameters.iter().filter(|parameter| family(parameter) == prefix));
            format!("\n## {title}\n\n{}", parameter_table(&parameters, []))
        });
        return format!("{page}{}\n{}", escape(&introduction), tables.collect::<String>());
    }
    let parameters = parameter_table(&Vec::from_iter(&group.parameters), blocks);
    let mut page = format!("{page}{}\n\n{parameters}", escape(&introduction));
    if !group.presets.is_empty() {
        let rows = group.presets.iter().map(|preset| {
            let settings: Vec<_> =
                preset.settings.iter().map(|(key, value)| code(&format!("{key}: {value}"))).collect();
            [code(preset.name), settings.join(", ")]
        });
        page += &format!("\n## Presets\n\n{}", table(["Preset", "Sets"], rows));
    }
    if !group.foreign_options.is_empty() {
        page += &format!("\n## Options of other tools\n\n{}", foreign_table(group));
    }
    page
}

fn codes_page(style: Style) -> String {
    let body = match style {
        Style::Text => {
            Code::ALL.iter().map(|code| format!("{}\n{}", code.name(), wrap(code.meaning(), "  "))).collect()
        }
        Style::Markdown => table(["Code", "Meaning"], Code::ALL.iter().map(|c| [code(c.name()), c.meaning().into()])),
    };
    heading(DIAGNOSTICS, style)
        + "Each problem in a config has one of these codes. A code keeps its meaning.\n\n"
        + &body
}

fn verdict(option: &ForeignOption) -> String {
    match option.support {
        Support::Ignored => "Ignored, with a warning".into(),
        Support::Only(values) => format!("A warning if {}, else an error", alternatives(values.iter().copied())),
        Support::Refused => "An error".into(),
    }
}

fn kind_name(kind: &Kind) -> String {
    match kind {
        Kind::Text => "text".into(),
        Kind::Path => "path".into(),
        Kind::Expression => "expression".into(),
        Kind::Boolean => "boolean".into(),
        Kind::Integer => "integer".into(),
        Kind::Number => "number".into(),
        Kind::Size => "size".into(),
        Kind::Duration => "duration".into(),
        Kind::Choice(_) => kind.expectation(),
        Kind::List(item) => format!("{} or list", kind_name(item)),
        Kind::Map(entry) => format!("map of {}", kind_name(entry)),
    }
}

fn type_name(parameter: &Parameter) -> String {
    kind_name(&parameter.kind) + &parameter.bounds().map(|bounds| format!(", {bounds}")).unwrap_or_default()
}

fn described_choices(parameter: &Parameter) -> impl Iterator<Item = String> {
    let choices = parameter.kind.choices().iter().filter(|choice| !choice.description.is_empty());
    choices.map(|choice| format!("`{}`: {}", choice.name, choice.description))
}

fn literal(value: &Value) -> String {
    if value == "" { value.to_string() } else { plain_text(value) }
}

fn text_entry(parameter: &Parameter) -> String {
    let mut entry = wrap(&parameter.description, "  ");
    entry.extend(described_choices(parameter).map(|choice| wrap(&choice, "    ")));
    entry += &format!("  Type:     {}\n  Required: {}\n", type_name(parameter), yes_or_no(parameter.required));
    entry.extend(parameter.default().map(|default| format!("  Default:  {}\n", literal(&default))));
    entry.extend(parameter.examples().iter().map(|example| format!("  Example:  {}\n", literal(example))));
    entry
}

/// A table with a short row for each parameter and block, followed by a list with the rest of their documentation.
fn parameter_table<'b>(parameters: &[&Parameter], blocks: impl IntoIterator<Item = &'b Block>) -> String {
    let mut rows = Vec::from_iter(parameters.iter().map(|parameter| row(parameter)));
    let mut notes = String::from_iter(parameters.iter().map(|parameter| parameter_note(parameter)));
    for block in blocks {
        let (summary, rest) = first_sentence(block.description);
        rows.push([code(block.key), "section".into(), yes_or_no(block.required), String::new(), summary.into()]);
        notes += &note(block.key, rest, &[]);
    }
    table(PARAMETER_COLUMNS, rows) + &below_table("More about these parameters:", &notes)
}

fn row(parameter: &Parameter) -> [String; 5] {
    let kind = match parameter.kind.choices().len() {
        count if count > MAX_LISTED_IN_ROW => {
            type_name(parameter).replace(&kind_name(parameter.kind.of_scalar()), &format!("one of {count} values"))
        }
        _ => type_name(parameter),
    };
    let default = parameter.default().map(|default| code(&literal(&default))).unwrap_or_default();
    let (summary, _) = first_sentence(&parameter.description);
    [code(&parameter.key), kind, yes_or_no(parameter.required), default, summary.into()]
}

/// All that a parameter's row leaves out.
fn parameter_note(parameter: &Parameter) -> String {
    let choices = parameter.kind.choices();
    let mut sentences = vec![first_sentence(&parameter.description).1.to_owned()];
    if choices.len() > MAX_LISTED_IN_ROW && choices.iter().any(|choice| choice.description.is_empty()) {
        let names = Vec::from_iter(choices.iter().map(|choice| code(&choice.name)));
        sentences.push(format!("Values: {}.", names.join(", ")));
    }
    sentences.extend(parameter.examples().iter().map(|example| format!("Example: {}.", code(&literal(example)))));
    note(&parameter.key, sentences.join(" ").trim(), &Vec::from_iter(described_choices(parameter)))
}

/// The options of other tools. A row with many keys names the first, and the others are listed below the table.
fn foreign_table(group: &Group) -> String {
    let mut rows = Vec::new();
    let mut notes = String::new();
    for option in group.foreign_options {
        let keys = Vec::from_iter(option.keys.iter().filter(|key| group.parameter(key).is_none()));
        let Some(first) = keys.first() else { continue };
        let mut listed = Vec::from_iter(keys.iter().map(|key| code(key)));
        if keys.len() > MAX_LISTED_IN_ROW {
            let others = listed.split_off(1);
            listed[0] += &format!(" and {} more", others.len());
            notes += &note(first, &others.join(", "), &[]);
        }
        rows.push([listed.join(", "), verdict(option), option.advice.into()]);
    }
    table(["Option", "Outcome", "Why"], rows) + &below_table("The options that share a row with each of these:", &notes)
}

/// An item of the list below a table, with a list of its own. Empty if there is nothing to say.
fn note(key: &str, text: &str, items: &[String]) -> String {
    if text.is_empty() && items.is_empty() {
        return String::new();
    }
    let items = String::from_iter(items.iter().map(|item| format!("\n  - {item}")));
    escape(&format!("{}{items}\n", format!("- `{key}`: {text}").trim_end()))
}

fn below_table(title: &str, notes: &str) -> String {
    if notes.is_empty() { String::new() } else { format!("\n{title}\n\n{notes}") }
}

/// Splits a text after its first sentence.
pub(super) fn first_sentence(text: &str) -> (&str, &str) {
    text.find(". ").map_or((text, ""), |at| (&text[..=at], &text[at + ". ".len()..]))
}

fn yes_or_no(yes: bool) -> String {
    if yes { "yes" } else { "no" }.into()
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn table<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line =
        |cells: [String; N]| format!("| {} |\n", cells.map(|cell| escape(&cell).replace('|', r"\|")).join(" | "));
    line(columns.map(str::to_owned)) + &"|---".repeat(N) + "|\n" + &rows.into_iter().map(line).collect::<String>()
}

/// Outside code spans, `<name>` would be taken for a tag and vanish.
fn escape(text: &str) -> String {
    let parts = text
        .split('`')
        .enumerate()
        .map(|(index, part)| if index % 2 == 0 { part.replace('<', "&lt;") } else { part.into() });
    parts.collect::<Vec<_>>().join("`")
}

/// Whole lines of at most 100 characters, each starting with `margin`.
pub(super) fn wrap(text: &str, margin: &str) -> String {
    const WIDTH: usize = 100;
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("{margin}{word}")),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
