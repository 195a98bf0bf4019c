//! SQL expressions over one row, with Flink SQL's names and meaning.
//!
//! [`Expression::parse`] turns text into a tree, [`Expression::bind`] turns the tree into a plan for the types of its
//! columns, and [`Bound::evaluate`] runs the plan on a batch, one operation at a time.
//!
//! String literals may hold secrets and rows may be private. So no message shows either, and the types that hold them
//! have no `Debug` that does.

mod calendar;
mod call;
mod functions;
mod number;
mod plan;
mod rows;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anabranch_api::{Error, Result};
use arrow_array::ArrayRef;
use arrow_schema::DataType;
pub use calendar::time_zone;
pub use jiff::tz::TimeZone;

use crate::call::Binder;
use crate::plan::Plan;
use crate::tree::Node;

/// Why a text is not an expression, or not one for these types.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub message: String,
    pub hint: Option<String>,
    /// Byte offsets in the text that was parsed.
    pub span: Range<usize>,
}

impl Fault {
    fn new(span: &Range<usize>, message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, span: span.clone() }
    }

    fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// An expression whose columns have no types yet. It is cheap to clone.
#[derive(Clone)]
pub struct Expression(Arc<Parsed>);

struct Parsed {
    root: Node,
    columns: Vec<String>,
    /// Where each of the columns is first named.
    spans: Vec<Range<usize>>,
}

impl Expression {
    /// Checks all that needs no types.
    ///
    /// `resolve` gets the content of each string literal once, and gives its real value. `None` means that the value
    /// is not known now. The literal is then not checked as a pattern, zone or date, and cannot be evaluated.
    pub fn parse(text: &str, resolve: &mut dyn FnMut(&str) -> Option<String>) -> Result<Self, Fault> {
        let root = syntax::parse(text, resolve)?;
        let (columns, spans): (Vec<_>, _) = root.columns().into_iter().unzip();
        let untyped = vec![DataType::Null; columns.len()];
        let expression = Self(Arc::new(Parsed { root, columns, spans }));
        expression.bind(&untyped, &TimeZone::UTC)?;
        Ok(expression)
    }

    /// The top-level columns that it reads, each once, in order of first use.
    pub fn columns(&self) -> &[String] {
        &self.0.columns
    }

    /// Where a column is first named in the text.
    pub fn span_of(&self, column: &str) -> Option<Range<usize>> {
        self.columns().iter().position(|name| name == column).map(|index| self.0.spans[index].clone())
    }

    /// Where the string literals stand that are secret keys, with their quotes.
    pub fn key_literals(&self) -> Vec<Range<usize>> {
        self.0.root.key_literals()
    }

    /// Equal for texts that differ only in white space, comments, needless parentheses, the quoting of names and the
    /// case of keywords and functions. It covers the resolved values of literals. Tables store it.
    pub fn fingerprint(&self) -> [u8; 32] {
        self.0.root.fingerprint()
    }

    /// `types` has an entry for each of [`Self::columns`]. `DataType::Null` stands for a type that is not known, and
    /// fits everywhere. `zone` is what Flink calls `table.local-time-zone`.
    pub fn bind(&self, types: &[DataType], zone: &TimeZone) -> Result<Bound, Fault> {
        if types.len() != self.columns().len() {
            return Err(Fault::new(&self.0.root.span, "internal error: each column needs one type"));
        }
        let columns = self.columns().iter().enumerate().map(|(index, name)| (name.as_str(), index)).collect();
        let binder = Binder { columns, types, zone, uses_zone: Cell::new(false) };
        let plan = binder.bind(&self.0.root)?;
        Ok(Bound { plan, types: types.to_vec(), uses_zone: binder.uses_zone.get() })
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expression").field("columns", &self.columns()).finish_non_exhaustive()
    }
}

/// An expression that is ready for columns of certain types.
pub struct Bound {
    plan: Plan,
    types: Vec<DataType>,
    uses_zone: bool,
}

impl Bound {
    /// `Null` if it depends on a column whose type is not known.
    pub fn data_type(&self) -> &DataType {
        &self.plan.data_type
    }

    /// Whether another time zone could give other values, for these types.
    pub fn uses_zone(&self) -> bool {
        self.uses_zone
    }

    /// `inputs` match the expression's columns and the bound types, and each has `rows` rows.
    ///
    /// An error is about the whole batch, such as a result that is too large for one column.
    pub fn evaluate(&self, inputs: &[ArrayRef], rows: usize) -> Result<Evaluated> {
        let fits = |(input, data_type): (&ArrayRef, _)| input.len() == rows && input.data_type() == data_type;
        if inputs.len() != self.types.len() || !inputs.iter().zip(&self.types).all(fits) {
            return Err(Error::internal("an expression got other columns than those that it was bound to"));
        }
        self.plan.run(inputs, rows)
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bound").field("data_type", self.data_type()).finish_non_exhaustive()
    }
}

pub struct Evaluated {
    /// Rows that have failed are null here.
    pub values: ArrayRef,
    /// In the order of the rows, with each row once.
    pub failures: Vec<Failure>,
}

impl fmt::Debug for Evaluated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Evaluated").field("failures", &self.failures).finish_non_exhaustive()
    }
}

/// A row for which the expression has no value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub row: usize,
    /// Such as "CAST to int: the value is out of range".
    pub cause: Arc<str>,
}
