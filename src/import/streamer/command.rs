//! The command line in a shell script.

use std::collections::BTreeMap;

use shlex::Shlex;

use crate::import::{
    input::{Input, STREAMER_FLAGS},
    remark::{Place, Refusal},
    settings::variable,
};

/// Telling whether a `$` is quoted takes a pass over the text before it.
const MAX_SCRIPT_BYTES: usize = 64 << 10;
const MAX_DOLLARS: usize = 256;
const MAX_WORD_BYTES: usize = 64 << 10;

/// Stands for a `$` that the shell would expand.
const EXPANSION: char = '\u{1}';

pub(super) struct Word {
    /// `None` if it takes a shell to tell, as with `$(date)`.
    pub(super) text: Option<String>,
    pub(super) place: Place,
}

/// The words of the script's one Streamer command. A variable gives what the script assigns to it, and else stays one.
pub(super) fn words(input: &Input) -> Result<Vec<Word>, Refusal> {
    if input.text.len() > MAX_SCRIPT_BYTES || input.text.matches('$').count() > MAX_DOLLARS {
        let reason =
            format!("a script may have {} KiB and {MAX_DOLLARS} `$`; keep only the command", MAX_SCRIPT_BYTES >> 10);
        return Err(input.start().refusal(reason));
    }
    let mut variables = BTreeMap::new();
    let mut found = None;
    for (place, command) in commands(input) {
        let is_streamer = STREAMER_FLAGS.iter().any(|mark| command.contains(mark));
        let words = split(&command, &place, &variables);
        if is_streamer {
            let words = words.ok_or_else(|| place.refusal("a quote in this command is never closed"))?;
            if found.replace(words).is_some() {
                return Err(place.refusal("a second Streamer command starts here; import each alone"));
            }
        } else if found.is_none() {
            assign(&command, words.as_deref().unwrap_or_default(), &mut variables);
        }
    }
    found.ok_or_else(|| input.start().refusal("there is no command with `--target-base-path`"))
}

/// Each command with its first line. A line that starts with a flag goes on with the command before it, since copies
/// often lose the backslash.
fn commands(input: &Input) -> Vec<(Place, String)> {
    let mut commands: Vec<(Place, String)> = Vec::new();
    let mut goes_on = false;
    let mut last_line = 0;
    for (index, line) in input.text.lines().map(str::trim_end).enumerate() {
        let content = line.trim_start();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        match commands.last_mut().filter(|_| goes_on || content.starts_with("--")) {
            Some((_, command)) => command.extend(["\n".repeat(index - last_line), line.into()]),
            None => commands.push((input.start().at_line(index + 1), line.into())),
        }
        last_line = index;
        let Some((_, command)) = commands.last_mut() else { continue };
        if line.ends_with(" \\") || line.ends_with("\t\\") {
            command.pop();
        }
        goes_on = line.ends_with('\\')
            || (STREAMER_FLAGS.iter().any(|mark| command.contains(mark)) && shlex::split(command).is_none());
    }
    commands
}

/// `None` if a quote is never closed.
fn split(command: &str, place: &Place, variables: &BTreeMap<String, Option<String>>) -> Option<Vec<Word>> {
    let marked = mark_expansions(command);
    let mut lexer = Shlex::new(&marked);
    let mut words: Vec<Word> = Vec::new();
    while let Some(word) = lexer.next() {
        // The lexer has taken the blank after the word too, and that may be a line end.
        let line = lexer.line_no - 1;
        let ends_line = line > 0 && marked.lines().nth(line - 1).is_some_and(|before| before.ends_with(&word));
        let place = place.at_line(place.line + line - usize::from(ends_line));
        words.push(Word { text: expanded(&word, variables), place });
    }
    (!lexer.had_error).then_some(words)
}

/// Marks each `$` and backtick that no single quote or backslash protects.
fn mark_expansions(command: &str) -> String {
    let is_whole = |before: &str, closing: &str| shlex::split(&[before, closing].concat()).is_some();
    let is_live = |before: &str| is_whole(before, "") || !is_whole(before, "'") && is_whole(before, "\"");
    let mut marked = String::new();
    let mut backticks = 0;
    for (at, character) in command.char_indices() {
        backticks += usize::from(character == '`');
        match character {
            '$' if is_live(&command[..at]) => marked.push(EXPANSION),
            '`' if backticks > MAX_DOLLARS || is_live(&command[..at]) => marked.extend([EXPANSION, '(']),
            _ => marked.push(character),
        }
    }
    marked
}

fn expanded(word: &str, variables: &BTreeMap<String, Option<String>>) -> Option<String> {
    let mut pieces = word.split(EXPANSION);
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        let (name, rest) = match piece.strip_prefix('{') {
            Some(inner) => inner.split_once('}')?,
            None => piece.split_at(piece.find(|c: char| !is_name_part(c)).unwrap_or(piece.len())),
        };
        if !is_name(name) || text.len() > MAX_WORD_BYTES {
            return None;
        }
        text += &variables.get(name).cloned().unwrap_or_else(|| Some(variable(name)))?;
        text += rest;
    }
    Some(text)
}

/// Notes what `NAME=value` or `export NAME=value` says. One that is indented or repeated may depend on a condition.
fn assign(command: &str, words: &[Word], variables: &mut BTreeMap<String, Option<String>>) {
    let statement = command.trim_start();
    let statement = statement.strip_prefix("export ").unwrap_or(statement);
    let Some((name, _)) = statement.split_once('=').filter(|(name, _)| is_name(name)) else { return };
    let value = words.last().and_then(|word| {
        word.text.as_ref()?.trim_end_matches(';').strip_prefix(&format!("{name}=")).map(str::to_owned)
    });
    let is_certain = !command.starts_with(char::is_whitespace) && !variables.contains_key(name);
    // A secret stays a variable, even where the option's own name would not give it away.
    if !anabranch_config_schema::may_be_secret(name, "") {
        variables.insert(name.into(), value.filter(|_| is_certain));
    }
}

fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_part)
}
