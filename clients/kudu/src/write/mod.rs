//! Writes rows: checks and routes them, buffers them by tablet, and sends each batch exactly once.

mod batch;
mod call;
mod pipeline;
mod prepare;
mod rows;
mod session;
mod tenure;

pub(crate) use self::rows::RowBuffer;
pub use self::{
    pipeline::{Deletion, WriteFailure},
    prepare::{Input, Operation, Prepared, Refusal, RefusalKind},
    session::{FlushMode, Session, SessionOptions},
    tenure::Tenure,
};
