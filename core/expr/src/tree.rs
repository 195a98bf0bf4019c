//! The tree of an expression, in which every operator and special form is a call.

use std::collections::HashSet;
use std::ops::Range;

use ring::digest::{Context, SHA256};

use crate::functions::Function;

pub(crate) struct Node {
    pub kind: Kind,
    pub span: Range<usize>,
}

pub(crate) enum Kind {
    Column(String),
    Null,
    Boolean(bool),
    /// As written, with its sign.
    Number(String),
    /// `None` if the value is not known now.
    Text(Option<String>),
    Bytes(Vec<u8>),
    /// `words` are the parts that are not values: a type, a unit, a field's name.
    Call {
        function: &'static Function,
        words: Vec<String>,
        args: Vec<Node>,
    },
}

impl Node {
    /// Each column with the place where it is first named, in the order of the text.
    pub(crate) fn columns(&self) -> Vec<(String, Range<usize>)> {
        let mut columns = Vec::new();
        self.visit(&mut |node| {
            if let Kind::Column(name) = &node.kind {
                columns.push((name.clone(), node.span.clone()));
            }
        });
        columns.sort_by_key(|(_, span)| span.start);
        let mut seen = HashSet::new();
        columns.retain(|(name, _)| seen.insert(name.clone()));
        columns
    }

    /// Where the literals stand that make up the keys of HMACs.
    pub(crate) fn key_literals(&self) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        self.visit(&mut |node| {
            if let Kind::Call { function, args, .. } = &node.kind
                && let ("HMAC_SHA256", [_, key]) = (function.name, &args[..])
            {
                key.visit(&mut |part| spans.extend(matches!(part.kind, Kind::Text(_)).then(|| part.span.clone())));
            }
        });
        spans
    }

    /// Tables store this. So the form below, and the names, words and order of arguments in calls, must never change.
    ///
    /// It is the SHA-256 of the nodes, parents first. A node is a tag and its parts, each after its length.
    pub(crate) fn fingerprint(&self) -> [u8; 32] {
        let mut digest = Context::new(&SHA256);
        let mut add = |tag: u8, part: &[u8]| {
            digest.update(&[tag]);
            digest.update(&(part.len() as u64).to_be_bytes());
            digest.update(part);
        };
        self.visit(&mut |node| match &node.kind {
            Kind::Column(name) => add(b'c', name.as_bytes()),
            Kind::Null => add(b'0', &[]),
            Kind::Boolean(value) => add(b'b', &[u8::from(*value)]),
            Kind::Number(digits) => add(b'n', digits.as_bytes()),
            Kind::Text(Some(text)) => add(b's', text.as_bytes()),
            Kind::Text(None) => add(b'?', &[]),
            Kind::Bytes(bytes) => add(b'x', bytes),
            Kind::Call { function, words, args } => {
                add(b'f', function.name.as_bytes());
                words.iter().for_each(|word| add(b'w', word.as_bytes()));
                add(b'#', &(args.len() as u64).to_be_bytes());
            }
        });
        let mut fingerprint = [0; 32];
        fingerprint.copy_from_slice(digest.finish().as_ref());
        fingerprint
    }

    fn visit(&self, visitor: &mut dyn FnMut(&Self)) {
        visitor(self);
        if let Kind::Call { args, .. } = &self.kind {
            args.iter().for_each(|arg| arg.visit(visitor));
        }
    }
}
