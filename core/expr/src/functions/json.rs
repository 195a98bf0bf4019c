//! JSON_VALUE. It walks the text without building a document, so a number keeps every digit.
//!
//! The JSONPath crates need such a document, and read RFC 9535, which lacks forms that Flink's users write.

use arrow_schema::DataType;
use jiter::{Jiter, JiterError, Peek};

use super::cast::{self, Target};
use super::text::append;
use crate::call::{Call, Planned, Want};
use crate::rows::Stop;

/// The arguments are the text, the path, and the defaults ON EMPTY and ON ERROR.
pub(super) fn value(mut call: Call) -> Planned {
    let returning = Target::parse(&call, call.word(0))?;
    call.expect_at(0, Want::Text)?;
    call.expect_at(1, Want::Text)?;
    for default in [2, 3] {
        call.args[default] = cast::implicit(&call, call.args[default].clone(), &Target::new(DataType::Utf8, 0))?;
    }
    let (fails_on_empty, fails_on_error) = (call.word(1) == "ERROR", call.word(2) == "ERROR");
    let path = call.setting(1, Path::parse)?;
    let text = call.inner(call.args.clone()).text(move |args, out| {
        let json = args.text(0)?;
        path.with(args, |path| {
            let Err(why) = path.find(json.as_bytes(), out) else { return Ok(()) };
            // What is an error for a strict path is an empty result for a lax one.
            let (fails, default) = if path.is_lax { (fails_on_empty, 2) } else { (fails_on_error, 3) };
            if fails { Err(Stop::Fail(why)) } else { append(out, args.text(default)?) }
        })
    })?;
    cast::implicit(&call, text, &returning)
}

struct Path {
    is_lax: bool,
    steps: Vec<Step>,
}

enum Step {
    Name(String),
    /// A negative one counts from the end.
    Index(i64),
}

impl Path {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (is_lax, path) = match text.trim().split_once(' ') {
            Some((mode, path)) if mode.eq_ignore_ascii_case("lax") => (true, path.trim()),
            Some((mode, path)) if mode.eq_ignore_ascii_case("strict") => (false, path.trim()),
            _ => (false, text.trim()),
        };
        let path = path.strip_prefix('$').map_or_else(|| format!(".{path}"), str::to_owned);
        let (mut rest, mut steps) = (path.as_str(), Vec::new());
        while !rest.is_empty() {
            let (step, after) = Self::step(rest)
                .ok_or("a path has only names and indexes, as in $.a['b c'][0], and no wildcards, slices or filters")?;
            steps.push(step);
            rest = after;
        }
        Ok(Self { is_lax, steps })
    }

    fn step(text: &str) -> Option<(Step, &str)> {
        let Some(inner) = text.strip_prefix(".[").or_else(|| text.strip_prefix('[')) else {
            let text = text.strip_prefix('.')?;
            let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
            return (!name.is_empty() && !name.contains(['*', '(', ' '])).then(|| (Step::Name(name.into()), rest));
        };
        if let Some(quote) = inner.chars().next().filter(|char| ['\'', '"'].contains(char)) {
            let (name, rest) = inner[1..].split_once(quote).filter(|(name, _)| !name.contains('\\'))?;
            return Some((Step::Name(name.into()), rest.strip_prefix(']')?));
        }
        let (index, rest) = inner.split_once(']')?;
        Some((Step::Index(index.trim().parse().ok()?), rest))
    }

    /// Writes the value, or else tells why there is none.
    fn find(&self, json: &[u8], out: &mut String) -> Result<(), &'static str> {
        let invalid = |_| "the text is not JSON";
        let mut whole = Jiter::new(json);
        whole.next_skip().and_then(|()| whole.finish()).map_err(invalid)?;
        let mut value = json;
        for step in &self.steps {
            value = step.follow(value).map_err(invalid)?.ok_or("the path leads to no value")?;
        }
        let mut reader = Jiter::new(value);
        match reader.peek().map_err(invalid)? {
            Peek::Null => return Err("the path leads to null"),
            Peek::Array | Peek::Object => return Err("the path leads to an array or an object"),
            Peek::String => out.push_str(reader.known_str().map_err(invalid)?),
            _ => out.push_str(&String::from_utf8_lossy(value.trim_ascii())),
        }
        Ok(())
    }
}

impl Step {
    /// Gives the text of the inner value. Of two members with one name, the last counts.
    fn follow<'a>(&self, json: &'a [u8]) -> Result<Option<&'a [u8]>, JiterError> {
        let mut reader = Jiter::new(json);
        let skip = |reader: &mut Jiter<'a>| {
            let start = reader.current_index();
            reader.next_skip().map(|()| reader.slice_to_current(start))
        };
        match (self, reader.peek()?) {
            (Self::Name(name), Peek::Object) => {
                let mut found = None;
                let mut key_matches = reader.known_object()?.map(|key| key == name);
                while let Some(matches) = key_matches {
                    let value = skip(&mut reader)?;
                    found = if matches { Some(value) } else { found };
                    key_matches = reader.next_key()?.map(|key| key == name);
                }
                Ok(found)
            }
            (Self::Index(index), Peek::Array) => {
                let mut items = Vec::new();
                let mut next = reader.known_array()?;
                while next.is_some() {
                    items.push(skip(&mut reader)?);
                    next = reader.array_step()?;
                }
                let index = if *index < 0 { index + items.len() as i64 } else { *index };
                Ok(usize::try_from(index).ok().and_then(|index| items.get(index).copied()))
            }
            _ => Ok(None),
        }
    }
}
