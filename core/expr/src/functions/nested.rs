//! The parts of rows, arrays and maps.

use std::ops::Range;
use std::slice;

use anabranch_api::{nearest, types};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::Fault;
use crate::call::{Call, Planned, Want};
use crate::plan::gather;
use crate::rows::{Reader, Row, Stop, exact_array};

pub(super) fn field(call: Call) -> Planned {
    let name = call.word(0);
    let fields = match &call.args[0].data_type {
        DataType::Struct(fields) => fields.clone(),
        DataType::Null => return call.untyped(),
        _ => return Err(has_no(&call, "fields")),
    };
    let Some((index, field)) = fields.find(name) else {
        let meant = nearest(name, fields.iter().map(|field| field.name().as_str()));
        let hint = meant.map(|meant| format!("did you mean `{meant}`?"));
        return Err(Fault { hint, ..Fault::new(&call.span, format!("the row has no field `{name}`")) });
    };
    call.by_column(field.data_type().clone(), move |args, batch, active| {
        let rows = args[0].evaluate(batch, active)?.expand(batch.rows)?;
        let values = rows.as_struct().column(index);
        if rows.null_count() == 0 {
            return Ok(values.clone());
        }
        // The fields of a null row may hold anything.
        let picks: Vec<_> = (0..batch.rows).map(|row| rows.is_valid(row).then_some((0, row))).collect();
        gather(values.data_type(), slice::from_ref(values), &picks)
    })
}

/// An index or key that is not there gives null.
pub(super) fn item(mut call: Call) -> Planned {
    let data_type = match call.args[0].data_type.clone() {
        DataType::List(element) => {
            call.expect_at(1, Want::Integer)?;
            element.data_type().clone()
        }
        DataType::Map(entries, _) => {
            call.expect_at(1, Want::Text)?;
            types::map_value(&entries).clone()
        }
        DataType::Null => DataType::Null,
        _ => return Err(has_no(&call, "items")),
    };
    if call.args[1].constant_integer().is_some_and(|index| index < 1) {
        return Err(Fault::new(&call.args[1].span, "the first item of an array is number 1"));
    }
    if data_type == DataType::Null {
        return call.untyped();
    }
    call.by_column(data_type, |args, batch, active| {
        let whole = args[0].evaluate(batch, active)?.expand(batch.rows)?;
        let sought = args[1].evaluate(batch, active)?;
        let sought = sought.reader();
        let (values, keys) = match whole.as_map_opt() {
            Some(map) => (map.values(), Some(Reader::new(map.keys(), false))),
            None => (whole.as_list::<i32>().values(), None),
        };
        let find = |row| -> Row<usize> {
            let mut items = items(&whole, row).ok_or(Stop::Null)?;
            let found = match &keys {
                Some(keys) => sought.text(row).map(|key| items.rfind(|&item| keys.text(item) == Ok(key)))?,
                None => usize::try_from(sought.exact(row)? - 1).ok().and_then(|skipped| items.nth(skipped)),
            };
            found.ok_or(Stop::Null)
        };
        let picks: Vec<_> = (0..batch.rows).map(|row| find(row).ok().map(|item| (0, item))).collect();
        gather(values.data_type(), slice::from_ref(values), &picks)
    })
}

pub(super) fn cardinality(call: Call) -> Planned {
    if !matches!(call.args[0].data_type, DataType::List(_) | DataType::Map(..) | DataType::Null) {
        return Err(has_no(&call, "items"));
    }
    call.by_column(DataType::Int32, |args, batch, active| {
        let whole = args[0].evaluate(batch, active)?.expand(batch.rows)?;
        let counts: Vec<_> = (0..batch.rows).map(|row| items(&whole, row).map(|items| items.len() as i128)).collect();
        Ok(exact_array(&DataType::Int32, &counts))
    })
}

/// Where the items of a row's array or map are.
fn items(whole: &ArrayRef, row: usize) -> Option<Range<usize>> {
    let offsets =
        whole.as_map_opt().map(|map| map.offsets()).or_else(|| Some(whole.as_list_opt::<i32>()?.offsets()))?;
    whole.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize)
}

fn has_no(call: &Call, parts: &str) -> Fault {
    let arg = &call.args[0];
    let label = arg.label();
    let hint = match arg.data_type {
        DataType::Utf8 => Some(format!("if it holds JSON, write JSON_VALUE({label}, '$.name')")),
        DataType::Struct(_) => Some(format!("write {label}.name")),
        DataType::Map(..) => Some(format!("write {label}['key']")),
        DataType::List(_) => Some(format!("write {label}[1]")),
        _ => None,
    };
    Fault { hint, ..Fault::new(&call.span, format!("a value of {} has no {parts}", types::name(&arg.data_type))) }
}
