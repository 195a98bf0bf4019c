//! An expression over the columns of the source.

use std::{collections::BTreeSet, rc::Rc};

use anabranch_expr::Expression;
use sqlparser::keywords::ALL_KEYWORDS;

use crate::import::remark::{Place, Refusal};

/// Keywords of `sqlparser` that are everyday names of columns, and mean nothing in an expression.
const PLAIN_KEYWORDS: [&str; 5] = ["ID", "NAME", "STATUS", "TYPE", "REGION"];

#[derive(Debug, Clone)]
pub(crate) struct Term {
    pub(crate) text: Rc<str>,
    pub(crate) place: Place,
    /// The source's columns that it reads.
    pub(crate) reads: Rc<BTreeSet<String>>,
    pub(super) form: Form,
}

#[derive(Debug, Clone)]
pub(super) enum Form {
    Column,
    /// A literal or a call, which needs no parentheses as an operand.
    Closed,
    Open,
    Row(Rc<[Term]>),
}

/// A column's name as an expression has it.
fn identifier(name: &str) -> String {
    let capitals = name.to_ascii_uppercase();
    let is_keyword = ALL_KEYWORDS.contains(&&*capitals) && !PLAIN_KEYWORDS.contains(&&*capitals);
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain && !is_keyword { name.into() } else { format!("`{}`", name.replace('`', "``")) }
}

impl Term {
    pub(crate) fn of_column(name: &str, place: &Place) -> Self {
        let reads = Rc::new([name.to_owned()].into());
        Self { text: identifier(name).into(), place: place.clone(), reads, form: Form::Column }
    }

    pub(crate) fn null(place: &Place) -> Self {
        Self { text: "NULL".into(), place: place.clone(), reads: Rc::default(), form: Form::Closed }
    }

    /// The column's name, if the term is no more than that.
    pub(crate) fn column(&self) -> Option<&str> {
        self.reads.first().filter(|_| matches!(self.form, Form::Column)).map(String::as_str)
    }

    /// The values in `ROW(...)`.
    pub(crate) fn row(&self) -> Option<&[Self]> {
        if let Form::Row(fields) = &self.form { Some(fields) } else { None }
    }

    pub(super) fn as_operand(&self) -> String {
        if matches!(self.form, Form::Open) { format!("({})", self.text) } else { self.text.to_string() }
    }

    pub(crate) fn field(&self, name: &str) -> Self {
        Self { text: format!("{}.{}", self.text, identifier(name)).into(), form: Form::Closed, ..self.clone() }
    }

    pub(crate) fn cast(&self, data_type: &str) -> Self {
        let squeezed = |text: &str| text.replace(' ', "").to_uppercase();
        let text = squeezed(&self.text);
        if matches!(self.form, Form::Closed)
            && text.starts_with("CAST(")
            && text.ends_with(&squeezed(&format!("AS {data_type})")))
        {
            return self.clone();
        }
        Self { text: format!("CAST({} AS {data_type})", self.text).into(), form: Form::Closed, ..self.clone() }
    }

    /// The condition that holds where all of these do.
    pub(crate) fn all_of(conditions: &[Self]) -> Option<Self> {
        let last = conditions.last()?;
        if conditions.len() == 1 {
            return Some(last.clone());
        }
        let text = conditions.iter().map(Self::as_operand).collect::<Vec<_>>().join(" AND ");
        let reads = conditions.iter().flat_map(|condition| condition.reads.iter().cloned()).collect();
        Some(Self { text: text.into(), place: last.place.clone(), reads: Rc::new(reads), form: Form::Open })
    }

    /// The text, if our expressions can do what it says.
    pub(crate) fn checked(&self) -> Result<String, Refusal> {
        self.columns().map(|_| self.text.to_string())
    }

    /// The columns that the text names, known or not.
    pub(crate) fn columns(&self) -> Result<Vec<String>, Refusal> {
        match Expression::parse(&self.text, &mut |literal| Some(literal.to_owned())) {
            Ok(expression) => Ok(expression.columns().to_vec()),
            Err(fault) => {
                let hint = fault.hint.map(|hint| format!("; {hint}")).unwrap_or_default();
                Err(self.place.refusal(format!("{}{hint}", fault.message)))
            }
        }
    }
}
