//! Config layers, source spans, diagnostics and reference tables, all driven by a JSON Schema.
//!
//! This crate knows no connector. A connector declares a struct with the value types found here.

mod problem;
mod values;

pub use problem::{Problem, Scope, Severity};
pub use values::{ByteSize, FilePath, OneOrMany, TimeSpan};
