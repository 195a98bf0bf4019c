//! Three-valued logic, and the forms that evaluate an argument only for some rows.

use std::sync::Arc;

use anabranch_api::Result;
use arrow_array::{ArrayRef, BooleanArray, NullArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;

use super::cast::unify;
use super::compare;
use crate::call::{Call, Planned, Want, typed_null};
use crate::plan::{Column, Plan, gather};

/// Goes from left to right, and leaves out the rows that are settled.
pub(super) fn and_or(mut call: Call) -> Planned {
    call.expect(&[Want::Boolean])?;
    let settling = call.name == "OR";
    call.by_column(DataType::Boolean, move |args, batch, active| {
        let mut open = active.clone();
        let mut has_no_null = BooleanBuffer::new_set(batch.rows);
        for arg in args {
            let column = arg.evaluate(batch, &open)?;
            open = &open & &!&column.rows_with(settling, batch.rows);
            has_no_null = &has_no_null & &column.present(batch.rows);
        }
        let settled = !&open;
        let present = &settled | &has_no_null;
        Ok(booleans(if settling { settled } else { open }, Some(present)))
    })
}

pub(super) fn not(mut call: Call) -> Planned {
    call.expect(&[Want::Boolean])?;
    call.by_column(DataType::Boolean, |args, batch, active| {
        let column = args[0].evaluate(batch, active)?;
        Ok(booleans(column.rows_with(false, batch.rows), Some(column.present(batch.rows))))
    })
}

pub(super) fn is_null(call: Call) -> Planned {
    call.by_column(DataType::Boolean, |args, batch, active| {
        Ok(booleans(!&args[0].evaluate(batch, active)?.present(batch.rows), None))
    })
}

pub(super) fn is_true_or_false(mut call: Call) -> Planned {
    call.expect(&[Want::Boolean])?;
    let value = call.name == "IS TRUE";
    call.by_column(DataType::Boolean, move |args, batch, active| {
        Ok(booleans(args[0].evaluate(batch, active)?.rows_with(value, batch.rows), None))
    })
}

/// The arguments are pairs of a condition and a result, and then perhaps the result for all other rows.
pub(super) fn case(mut call: Call) -> Planned {
    if call.word(0) == "OF" {
        let operand = call.args.remove(0);
        for when in (0..call.args.len() - 1).step_by(2) {
            call.args[when] = compare::equal(call.inner(vec![operand.clone(), call.args[when].clone()]))?;
        }
    }
    if call.args.len() % 2 == 1 {
        let always = Plan::constant(Arc::new(BooleanArray::from(vec![true])), &call.span);
        call.args.insert(call.args.len() - 1, always);
    }
    (0..call.args.len()).step_by(2).try_for_each(|when| call.expect_at(when, Want::Boolean))?;
    let results = unify(&call, call.args.iter().skip(1).step_by(2).cloned().collect())?;
    let (data_type, digits) = (results[0].data_type.clone(), results[0].digits);
    call.args.iter_mut().skip(1).step_by(2).zip(results).for_each(|(arg, result)| *arg = result);
    let plan = call.by_column(data_type, |args, batch, active| {
        let mut choice = Choice::new(active);
        for branch in args.chunks(2) {
            let taken = &choice.open & &branch[0].evaluate(batch, &choice.open)?.rows_with(true, batch.rows);
            if taken.count_set_bits() > 0 {
                choice.take(branch[1].evaluate(batch, &taken)?, &taken);
            }
        }
        choice.finish(&args[1].data_type)
    })?;
    Ok(Plan { digits, ..plan })
}

pub(super) fn coalesce(mut call: Call) -> Planned {
    call.args = unify(&call, call.args.clone())?;
    let (data_type, digits) = (call.args[0].data_type.clone(), call.args[0].digits);
    let plan = call.by_column(data_type, |args, batch, active| {
        let mut choice = Choice::new(active);
        for arg in args {
            let column = arg.evaluate(batch, &choice.open)?;
            let taken = &choice.open & &column.present(batch.rows);
            choice.take(column, &taken);
        }
        choice.finish(&args[0].data_type)
    })?;
    Ok(Plan { digits, ..plan })
}

pub(super) fn null_if(call: Call) -> Planned {
    let is_equal = compare::equal(call.inner(call.args.clone()))?;
    let value = call.args[0].clone();
    let null = typed_null(&Plan::constant(Arc::new(NullArray::new(1)), &call.span), &value.data_type);
    case(call.inner(vec![is_equal, Plan { digits: value.digits, ..null }, value]))
}

/// Which column gives each row its value.
struct Choice {
    /// The active rows that have none yet.
    open: BooleanBuffer,
    arrays: Vec<ArrayRef>,
    picks: Vec<Option<(usize, usize)>>,
}

impl Choice {
    fn new(active: &BooleanBuffer) -> Self {
        Self { open: active.clone(), arrays: Vec::new(), picks: vec![None; active.len()] }
    }

    fn take(&mut self, column: Column, rows: &BooleanBuffer) {
        rows.set_indices().for_each(|row| self.picks[row] = Some((self.arrays.len(), column.index(row))));
        self.open = &self.open & &!rows;
        self.arrays.push(column.array);
    }

    fn finish(self, data_type: &DataType) -> Result<ArrayRef> {
        gather(data_type, &self.arrays, &self.picks)
    }
}

fn booleans(values: BooleanBuffer, present: Option<BooleanBuffer>) -> ArrayRef {
    Arc::new(BooleanArray::new(values, present.map(NullBuffer::new)))
}
