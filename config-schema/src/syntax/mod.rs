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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Yaml,
    Toml,
    Json,
    Properties,
}

impl Format {
    /// YAML is the fallback, so that a pipe can hold YAML or JSON.
    pub(crate) fn of(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()).map(str::to_lowercase).as_deref() {
            Some("toml") => Self::Toml,
            Some("json" | "jsonc") => Self::Json,
            Some("properties") => Self::Properties,
            _ => Self::Yaml,
        }
    }

    /// Errors that leave the rest of the tree sound go to `recovered`.
    pub(crate) fn parse(self, text: &str, recovered: &mut Vec<SyntaxError>) -> Result<Node, SyntaxError> {
        match self {
            Self::Yaml => yaml::parse(text),
            Self::Toml => toml::parse(text, recovered),
            Self::Json => json::parse(text),
            Self::Properties => properties::parse(text),
        }
    }
}
