//! YAML, with anchors, aliases and merge keys.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{Content, MAX_DEPTH, MAX_FILE_BYTES, Node, Pair, SyntaxError};

/// What anchors and aliases may copy in all, counting each value as its text and `NODE_BYTES`.
const MAX_COPIED_BYTES: usize = 4 * MAX_FILE_BYTES;
const NODE_BYTES: usize = 32;

pub fn parse(text: &str) -> Result<Node, SyntaxError> {
    let byte_offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]).collect();
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { text, parser, byte_offsets, anchors: HashMap::new(), copied_bytes: 0 };
    let mut root = Node { span: 0..0, content: Content::Null };
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => match (&root.content, reader.node(event, span.clone(), 0)?) {
                (_, Node { content: Content::Null, .. }) => {}
                (Content::Null, document) => root = document,
                _ => return Err(SyntaxError::new(span, "a second YAML document starts here; give each its own file")),
            },
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// The byte offset of each character, since the parser counts characters.
    byte_offsets: Vec<usize>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
}

impl<'a> Reader<'a> {
    fn offset(&self, character: usize) -> usize {
        self.byte_offsets.get(character).copied().unwrap_or(self.text.len())
    }

    fn next(&mut self) -> Result<(Event<'a>, Range<usize>), SyntaxError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.offset(span.start.index())..self.offset(span.end.index()))),
            Some(Err(error)) => {
                let span = self.offset(error.marker().index())..self.offset(error.marker().index() + 1);
                Err(match error.info() {
                    info if info.contains("recursion limit") => SyntaxError::too_deep(span),
                    _ if self.text[span.start..].starts_with('{') && self.text[..span.start].ends_with('$') => {
                        SyntaxError::new(span, "invalid YAML: inside `{ }` or `[ ]`, a value with `${` needs quotes")
                    }
                    info => SyntaxError::new(span, format!("invalid YAML: {info}")),
                })
            }
            None => Ok((Event::StreamEnd, self.text.len()..self.text.len())),
        }
    }

    fn node(&mut self, event: Event<'a>, mut span: Range<usize>, depth: usize) -> Result<Node, SyntaxError> {
        if depth > MAX_DEPTH {
            return Err(SyntaxError::too_deep(span));
        }
        let (content, anchor, tag) = match event {
            Event::Alias(anchor) => {
                let Some(node) = self.anchors.get(&anchor).cloned() else {
                    return Err(SyntaxError::new(span, "invalid YAML: an alias cannot be part of its own anchor"));
                };
                return self.charge(&node, depth, &span).map(|()| node);
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_plain = style == ScalarStyle::Plain && tag.is_none();
                let is_null = is_plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (if is_null { Content::Null } else { Content::Text(text.into_owned()) }, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (Content::List(self.children(&mut span, depth)?), anchor, tag),
            Event::MappingStart(anchor, tag) => (Content::Map(pairs(self.children(&mut span, depth)?)?), anchor, tag),
            _ => return Err(SyntaxError::new(span, "invalid YAML: expected a value")),
        };
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err(SyntaxError::new(span, "YAML tags are not supported; quote a value that starts with `!`"));
        }
        let node = Node { span, content };
        if anchor != 0 {
            self.charge(&node, depth, &node.span)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// Reads to the end of a collection, and extends `span` over it.
    fn children(&mut self, span: &mut Range<usize>, depth: usize) -> Result<Vec<Node>, SyntaxError> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, end) => {
                    span.end = span.end.max(end.end);
                    return Ok(children);
                }
                (event, child) => children.push(self.node(event, child, depth + 1)?),
            }
        }
    }

    /// Counts a copy of `node` against the limits.
    fn charge(&mut self, node: &Node, depth: usize, at: &Range<usize>) -> Result<(), SyntaxError> {
        self.copied_bytes += NODE_BYTES;
        match &node.content {
            _ if depth > MAX_DEPTH => return Err(SyntaxError::too_deep(at.clone())),
            Content::Null => {}
            Content::Text(text) => self.copied_bytes += text.len(),
            Content::List(items) => items.iter().try_for_each(|item| self.charge(item, depth + 1, at))?,
            Content::Map(pairs) => pairs.iter().try_for_each(|pair| {
                self.copied_bytes += pair.key.len();
                self.charge(&pair.value, depth + 1, at)
            })?,
        }
        if self.copied_bytes > MAX_COPIED_BYTES {
            let message = format!("YAML aliases expand to more than the limit of {} MiB", MAX_COPIED_BYTES >> 20);
            return Err(SyntaxError::limit(at.clone(), message));
        }
        Ok(())
    }
}

/// Pairs keys with values. A map's own keys beat those that `<<` brings in, and earlier merges beat later ones.
fn pairs(children: Vec<Node>) -> Result<Vec<Pair>, SyntaxError> {
    let mut own = Vec::new();
    let mut merged = Vec::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        match (key.content, value) {
            (Content::Text(text), Node { content: Content::List(maps), .. }) if text == "<<" => merged.extend(maps),
            (Content::Text(text), map) if text == "<<" => merged.push(map),
            (Content::Text(text), value) => own.push(Pair { key: text, key_span: key.span, value }),
            _ => return Err(SyntaxError::new(key.span, "a key must be text; put it in quotes")),
        }
    }
    let mut taken: HashSet<_> = own.iter().map(|pair| pair.key.clone()).collect();
    for map in merged {
        let Content::Map(pairs) = map.content else {
            return Err(SyntaxError::new(map.span, "invalid YAML: `<<` merges only maps"));
        };
        own.extend(pairs.into_iter().filter(|pair| taken.insert(pair.key.clone())));
    }
    Ok(own)
}
