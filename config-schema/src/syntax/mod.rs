//! Parses config files into one kind of tree. Scalars stay text, because only the schema knows their types.

mod json;
mod properties;
mod text;
mod toml;
mod yaml;

use std::{ops::Range, path::Path};

pub(crate) use self::text::read_text;
use crate::Code;

pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) span: Range<usize>,
    pub(crate) content: Content,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Pair>),
}

#[derive(Debug, Clone)]
pub(crate) struct Pair {
    pub(crate) key: String,
    pub(crate) key_span: Range<usize>,
    pub(crate) value: Node,
}

#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub(crate) code: Code,
    pub(crate) span: Range<usize>,
    pub(crate) message: String,
}

impl SyntaxError {
    fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { code: Code::Syntax, span, message: message.into() }
    }

    fn limit(span: Range<usize>, message: String) -> Self {
        Self { code: Code::LimitExceeded, span, message }
    }

    fn too_deep(span: Range<usize>) -> Self {
        Self::limit(span, format!("the file nests more than {MAX_DEPTH} levels deep"))
    }
}

/// Parses a file in the format that its name says. YAML is the fallback, so that a pipe can hold YAML or JSON. Errors
/// that leave the rest of the tree sound go to `recovered`.
pub(crate) fn parse(path: &Path, text: &str, recovered: &mut Vec<SyntaxError>) -> Result<Node, SyntaxError> {
    match path.extension().and_then(|extension| extension.to_str()).map(str::to_lowercase).as_deref() {
        Some("toml") => toml::parse(text, recovered),
        Some("json" | "jsonc") => json::parse(text),
        Some("properties") => properties::parse(text),
        _ => yaml::parse(text),
    }
}
