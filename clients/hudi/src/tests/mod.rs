//! Tests of the crate on its own.

mod transactions;
mod vectors;
