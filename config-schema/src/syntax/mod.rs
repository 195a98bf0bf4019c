//! Parses config files into one kind of tree. Scalars stay text, because only the schema knows their types.

mod json;
mod properties;
mod text;
mod toml;
mod yaml;

use std::{ops::Range, path::Path};

pub use self::{properties::parse as parse_properties, text::read_text, yaml::parse as parse_yaml};
use crate::Code;

pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone)]
pub struct Node {
    pub span: Range<usize>,
    pub content: Content,
}

#[derive(Debug, Clone)]
pub enum Content {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Pair>),
}

#[derive(Debug, Clone)]
pub struct Pair {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Node,
}

#[derive(Debug)]
pub struct SyntaxError {
    pub code: Code,
    pub span: Range<usize>,
    pub message: String,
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
