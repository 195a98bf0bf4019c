//! Writes rows: checks and routes them, buffers them by tablet, and sends each batch exactly once.

mod batch;
mod call;
mod epoch;
mod fence;
mod pipeline;
mod prepare;
mod session;

pub use self::{
    epoch::WriterEpoch,
    pipeline::{Deletion, WriteFailure},
    prepare::{Input, Operation, Prepared, Refusal, RefusalKind},
    session::{FlushMode, Session, SessionOptions},
};
