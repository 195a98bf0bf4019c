//! Reads the parameters that users bring from Hudi: those with several names, and lists with commas.

use anabranch_api::{OneOrMany, Problem};

/// The value of a parameter that has several names, and the name under which it was given. Names with different values
/// are a problem.
pub(crate) fn agreed<T: PartialEq, const N: usize>(
    spellings: [(&'static str, Option<T>); N],
    problems: &mut Vec<Problem>,
) -> Option<(&'static str, T)> {
    let mut given = spellings.into_iter().filter_map(|(key, value)| Some((key, value?)));
    let first = given.next()?;
    let others = given.filter(|(_, value)| *value != first.1);
    problems.extend(others.map(|(key, _)| Problem::error(key, format!("is the same as `{}`, which differs", first.0))));
    Some(first)
}

/// Hudi's own options separate names with commas.
pub(crate) fn split_names(list: &OneOrMany) -> Vec<String> {
    let names = list.0.iter().flat_map(|entry| entry.split(',')).map(str::trim);
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}
