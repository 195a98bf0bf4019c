//! Expands `${...}` within one value. That happens after parsing, so a value can never add or change a key.

mod date_macro;

use std::{
    collections::BTreeMap,
    mem,
    path::{Path, PathBuf},
};

use jiff::ZonedDateTime;

use crate::{
    Code,
    suggest::nearest,
    syntax::{MAX_FILE_BYTES, read_text},
};

const MAX_NESTING: usize = 8;
/// A sink's values are expanded once for each table, so the sum needs a bound of its own.
const MAX_TOTAL_BYTES: usize = 64 * MAX_FILE_BYTES;
const SHORT_BYTES: usize = 256;
const FORMS: &str = "expected `${env:NAME}`, `${env:NAME:-default}`, `${file:PATH}`, `${name}`, `${table}`, \
                     `${dateformat(..)}` or `${timestamp(..)}`; `$${` stands for `${` itself";

#[derive(Clone)]
pub(crate) struct Expander<'a> {
    pub(crate) variables: &'a BTreeMap<String, String>,
    /// One instant for the whole config, so that its macros agree.
    pub(crate) now: ZonedDateTime,
    pub(crate) job_name: JobName,
    pub(crate) total_bytes: usize,
}

/// What `${name}` stands for.
#[derive(Clone)]
pub(crate) enum JobName {
    Absent,
    /// The name as it was written. It is expanded at each use, so that what its own references give stays secret.
    Written {
        text: String,
        folder: PathBuf,
    },
    BeingExpanded,
}

/// The place of a value in the config, on which relative paths and `${table}` depend.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) folder: &'a Path,
    pub(crate) table: Option<&'a str>,
}

#[derive(Default)]
pub(crate) struct Expanded {
    /// The expanded text. An unresolved reference stays as it was written.
    pub(crate) text: String,
    /// The same with `${env:}` and `${file:}` left in, and so safe to print.
    pub(crate) shown: String,
    /// What `${env:}` and `${file:}` gave.
    pub(crate) secrets: Vec<String>,
    /// The reason for each reference that could not be resolved.
    pub(crate) unresolved: Vec<String>,
    pub(crate) has_date_macro: bool,
}

pub(crate) struct ExpandError {
    pub(crate) code: Code,
    /// May quote the value.
    pub(crate) message: String,
    pub(crate) help: String,
}

fn invalid(message: impl Into<String>, help: impl Into<String>) -> ExpandError {
    ExpandError { code: Code::InvalidReference, message: message.into(), help: help.into() }
}

/// Whether `text` only points to a secret, and holds no part of one.
pub(crate) fn is_one_reference(text: &str) -> bool {
    let inner = text.strip_prefix("${env:").or(text.strip_prefix("${file:")).and_then(|rest| rest.strip_suffix('}'));
    inner.is_some_and(|inner| !inner.contains(['}', ':']))
}

/// The text with `mark` for each `${env:}` and `${file:}`. A default takes its reference's place, unless it is empty.
pub(crate) fn with_references_as(text: &str, mark: &str) -> String {
    let mut marked = String::new();
    let mut rest = text;
    // The closing braces of the defaults that have been entered stay in the text, where they do no harm.
    while let Some((before, after)) = rest.split_once("${") {
        marked.push_str(before);
        let is_reference = !before.ends_with('$') && (after.starts_with("env:") || after.starts_with("file:"));
        if !is_reference {
            rest = after;
            continue;
        }
        let Some(end) = closing_brace(after) else { return marked + mark };
        match after[..end].split_once(":-").filter(|(name, default)| name.starts_with("env:") && !default.is_empty()) {
            Some((name, _)) => rest = &after[name.len() + ":-".len()..],
            None => {
                marked.push_str(mark);
                rest = &after[end + 1..];
            }
        }
    }
    marked + rest
}

impl Expander<'_> {
    pub(crate) fn expand(&mut self, text: &str, context: Context<'_>) -> Result<Expanded, ExpandError> {
        let mut expanded = Expanded::default();
        // Short values without references do not count, so that they are not reported too once the limit has been
        // passed.
        if text.len() <= SHORT_BYTES && !text.contains("${") {
            expanded.push(text);
        } else {
            self.total_bytes += text.len();
            self.append(text, context, 0, &mut expanded)?;
        }
        Ok(expanded)
    }

    fn append(
        &mut self,
        text: &str,
        context: Context<'_>,
        depth: usize,
        out: &mut Expanded,
    ) -> Result<(), ExpandError> {
        let mut rest = text;
        loop {
            if depth > MAX_NESTING || self.total_bytes > MAX_TOTAL_BYTES {
                let help = format!("the limits are {MAX_NESTING} levels, and {} MiB in all", MAX_TOTAL_BYTES >> 20);
                return Err(ExpandError { code: Code::LimitExceeded, ..invalid("references expand too far", help) });
            }
            let Some((before, after)) = rest.split_once("${") else {
                out.push(rest);
                return Ok(());
            };
            if let Some(before) = before.strip_suffix('$') {
                out.push(before);
                out.push("${");
                rest = after;
            } else {
                let end = closing_brace(after).ok_or_else(|| invalid("`${` is never closed", FORMS))?;
                out.push(before);
                self.reference(&after[..end], context, depth, out)?;
                rest = &after[end + 1..];
            }
        }
    }

    fn reference(
        &mut self,
        inner: &str,
        context: Context<'_>,
        depth: usize,
        out: &mut Expanded,
    ) -> Result<(), ExpandError> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        let (kind, argument) = inner.split_at(inner.find([':', '(']).unwrap_or(inner.len()));
        let (shown, value) = match (kind.trim(), argument.strip_prefix(':')) {
            ("env", Some(argument)) => {
                let (name, default) = argument.split_once(":-").map_or((argument, None), |(n, d)| (n, Some(d)));
                match (self.variables.get(name), default) {
                    _ if !is_name(name) => return Err(invalid("`${env:}` needs the name of a variable", FORMS)),
                    (value, Some(default)) if value.is_none_or(String::is_empty) => {
                        return self.append(default, context, depth + 1, out);
                    }
                    (value, _) => {
                        (format!("${{env:{name}}}"), value.cloned().ok_or(format!("the variable `{name}` is not set")))
                    }
                }
            }
            ("file", Some(argument)) if !argument.is_empty() => {
                let mut path = Expanded::default();
                self.append(argument, context, depth + 1, &mut path)?;
                out.has_date_macro |= path.has_date_macro;
                let content = match read_text(&context.folder.join(&path.text)) {
                    Ok(content) => Ok(content.trim_end_matches('\n').to_owned()),
                    Err((_, cause)) => {
                        Err(path.unresolved.pop().unwrap_or(format!("cannot read `{}`: {cause}", path.shown)))
                    }
                };
                (format!("${{file:{}}}", path.shown), content)
            }
            ("name", None) if argument.is_empty() => return self.append_job_name(depth, out),
            ("table", None) if argument.is_empty() => {
                let help = "it can be used in the settings of a sink or a table";
                let table = context.table.ok_or_else(|| invalid("`${table}` has no meaning here", help))?;
                self.total_bytes += table.len();
                out.push(table);
                return Ok(());
            }
            (name @ ("dateformat" | "timestamp"), None) => {
                let text = date_macro::expand(name, argument, &self.now);
                out.push(&text.map_err(|help| invalid(format!("`${{{inner}}}` is not a valid date macro"), help))?);
                out.has_date_macro = true;
                return Ok(());
            }
            (kind, _) => {
                let help = match nearest(kind, ["env", "file", "name", "table", "dateformat", "timestamp"]) {
                    Some(meant) if meant != kind => format!("did you mean `${{{meant}{argument}}}`?"),
                    None if is_name(kind) && argument.is_empty() => format!("did you mean `${{env:{kind}}}`?"),
                    _ => FORMS.into(),
                };
                return Err(invalid(format!("`${{{inner}}}` is not a known reference"), help));
            }
        };
        out.shown.push_str(&shown);
        out.text.push_str(value.as_ref().unwrap_or(&shown));
        self.total_bytes += value.as_ref().map_or(0, String::len);
        match value {
            Ok(secret) => out.secrets.push(secret),
            Err(why) => out.unresolved.push(why),
        }
        Ok(())
    }

    fn append_job_name(&mut self, depth: usize, out: &mut Expanded) -> Result<(), ExpandError> {
        let name = mem::replace(&mut self.job_name, JobName::BeingExpanded);
        let appended = match &name {
            JobName::Absent => Err(invalid("`${name}` has no meaning here", "it stands for the job's `name`")),
            JobName::BeingExpanded => Err(invalid("`name` cannot refer to itself", "take `${name}` out of `name`")),
            JobName::Written { text, folder } => {
                self.total_bytes += text.len();
                self.append(text, Context { folder, table: None }, depth + 1, out)
            }
        };
        self.job_name = name;
        appended
    }
}

impl Expanded {
    fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.shown.push_str(text);
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<Expanded, String> {
        let variables = [("A", "1"), ("EMPTY", ""), ("SLY", "${table}")].map(|(k, v)| (k.into(), v.into())).into();
        let now = "2024-03-01T00:00Z[UTC]".parse().unwrap();
        let context = Context { folder: Path::new("/no/such/folder"), table: Some("orders") };
        let mut expander = Expander { variables: &variables, now, job_name: JobName::Absent, total_bytes: 0 };
        expander.expand(text, context).map_err(|error| error.message)
    }

    #[test]
    fn references_expand_once() {
        for (text, expected) in [
            ("a/${env:A}/${table}", "a/1/orders"),
            ("${env:B:-x:-y}", "x:-y"),
            ("${env:EMPTY:-${table}}|${env:EMPTY}", "orders|"),
            ("${env:SLY}", "${table}"),
            ("$${table} costs $5 {a}", "${table} costs $5 {a}"),
        ] {
            assert_eq!(expand(text).unwrap().text, expected);
        }
    }

    #[test]
    fn what_a_variable_gave_is_not_shown() {
        let expanded = expand("${env:A}/${table}/${env:B}/${file:pw}").unwrap();
        assert_eq!(expanded.shown, "${env:A}/orders/${env:B}/${file:pw}");
        assert_eq!((expanded.secrets, expanded.unresolved.len()), (vec!["1".to_owned()], 2));
    }

    #[test]
    fn malformed_references_are_refused() {
        let deep = "${env:B:-".repeat(20) + &"}".repeat(20);
        for text in ["${table", "${}", "${env:}", "${file:}", "${HOME}", "${table:x}", "${name}", "${env:A:b}", &deep] {
            assert!(expand(text).is_err(), "{text}");
        }
    }
}
