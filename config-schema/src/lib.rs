//! Config layers, source spans, diagnostics and reference tables, all driven by a JSON Schema.
//!
//! This crate knows no connector. A connector declares a struct with the value types found here, and a [`Catalog`]
//! lists the parameters of those structs. Then:
//!
//! 1. `syntax` parses each file into a tree of untyped text with spans.
//! 2. `layers` flattens the trees, variables and `--set`s, and merges them by the parameter that each key names.
//! 3. `section` expands references, gives each value its parameter's type, and checks it against the schema.
//! 4. `diagnostic` ties every problem to its place, with secrets masked.
//!
//! `generate` turns the same catalog into the published schema and the reference.

mod catalog;
mod config;
pub mod defaults;
mod diagnostic;
mod expand;
pub mod generate;
mod inputs;
mod layers;
mod pattern;
mod problem;
mod section;
mod suggest;
pub mod syntax;
#[cfg(test)]
mod tests;
mod units;
mod values;

pub use catalog::{Catalog, ForeignOption, Group, Parameter, Preset};
pub use config::Config;
pub use diagnostic::{Code, Diagnostic, Origin, Secrets, Severity, may_be_secret, render};
pub use inputs::{Inputs, Purpose};
pub use pattern::{NAME_RULE, is_valid_name, matches_pattern};
pub use problem::Problem;
pub use section::{Section, Setting};
pub use suggest::nearest;
pub use values::{ByteSize, ExpressionText, FilePath, OneOrMany, TimeSpan};
