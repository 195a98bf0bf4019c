//! Keeps an excluded column out even when it comes under a name that `exclude` does not list.
//!
//! A source reports which columns it has [left out](anabranch_api::LeftOut). A [watch](ExclusionWatch) compares that with what earlier
//! records had, and stops the table at a column that may be an excluded one.

mod inclusion;
mod likeness;
mod suspect;
mod watch;

use anabranch_api::{ChangeBatch, LeftOut, Shape, names};
use arrow_array::Array;
use arrow_schema::Schema;

pub(crate) use self::watch::ExclusionWatch;

/// The watched columns that records had. They include those that the source has decoded after all, for an expression or
/// for another sink.
fn left_out_of(schema: &Schema, batch: Option<&ChangeBatch>, shape: &Shape) -> LeftOut {
    let mut left_out = LeftOut::of(schema);
    let is_kept_out = |name: &str| shape.excludes(name) || shape.included_like(name).is_some();
    for (index, field) in schema.fields().iter().enumerate().filter(|(_, field)| is_kept_out(field.name())) {
        let run = match batch.filter(|_| names::is_inferred(schema)) {
            // An inferred schema keeps a column for good, so only a value shows that a record had it.
            Some(batch) => {
                let has_it = |&row: &usize| {
                    batch.rows.column(index).is_valid(row) || batch.left_out(row).any(|column| column == index)
                };
                let Some(last) = (0..batch.len()).rfind(has_it) else { continue };
                [batch.offsets[0], batch.offsets[last]]
            }
            None => [0, u64::MAX],
        };
        left_out.runs.insert(field.name().clone(), vec![run]);
    }
    left_out
}
