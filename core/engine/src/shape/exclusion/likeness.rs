//! Whether an item of `exclude` that does not match a column may have been meant to.

use anabranch_config_schema::matches_pattern;
use strsim::osa_distance;

/// How far an item may be from a column, and still be taken to mean it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tolerance {
    /// The item matches another column, so it is no typo. Only the same name in another spelling counts.
    Spelling,
    /// The item serves many tables, and most may have no such column. So `user_ip` does not mean `user_id`.
    Narrow,
    /// The item was written for this table, and has matched nothing.
    Wide,
}

pub(super) fn may_mean(item: &str, column: &str, tolerance: Tolerance) -> bool {
    let item_words = words(item);
    let column_words = words(column);
    if item_words.concat() == column_words.concat() || matches_pattern(&item_words.join("_"), &column_words.join("_")) {
        return true;
    }
    if tolerance == Tolerance::Spelling {
        return false;
    }
    let is_near = match item.contains('*') {
        true => pattern_is_near(&item_words, &column_words, tolerance),
        false => name_is_near(&item_words, &column_words, tolerance),
    };
    is_near || is_path_through(item, &column_words)
}

/// Splits a name into words in lower case. `cardNumber`, `CARD_NUMBER` and `card-number` have the same ones. A `*` counts as a letter.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if letter.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        follows_lower_case = letter.is_lowercase();
        spaced.push(if letter.is_alphanumeric() || letter == '*' { letter } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// Whether the item is a path that begins or ends with the column. Debezium's lists have `schema.table.column`, and a
/// user may write `column.field` for a nested field. `exclude` takes neither.
fn is_path_through(item: &str, column: &[String]) -> bool {
    let ends = [item.split_once('.').map(|(first, _)| first), item.rsplit_once('.').map(|(_, last)| last)];
    ends.into_iter().flatten().any(|end| words(end).concat() == column.concat())
}

fn name_is_near(item: &[String], column: &[String], tolerance: Tolerance) -> bool {
    let head = item.iter().zip(column).take_while(|(ours, theirs)| ours == theirs).count();
    let backwards = item[head..].iter().rev().zip(column[head..].iter().rev());
    let tail = backwards.take_while(|(ours, theirs)| ours == theirs).count();
    let differing = |words: &[String]| words[head..words.len() - tail].concat();
    if is_typo(&differing(item), &differing(column), tolerance) {
        return true;
    }
    let is_part_of_column = !item.is_empty() && column.windows(item.len()).any(|part| part == item);
    tolerance == Tolerance::Wide && (is_part_of_column || is_typo(&item.concat(), &column.concat(), tolerance))
}

/// Whether the pattern would match without its separators, or with one of its words corrected.
fn pattern_is_near(pattern: &[String], column: &[String], tolerance: Tolerance) -> bool {
    if tolerance == Tolerance::Wide && matches_pattern(&pattern.concat(), &column.concat()) {
        return true;
    }
    let whole = pattern.join("_");
    let corrects = |typed: &str, meant: &str| {
        is_typo(typed, meant, tolerance) && matches_pattern(&whole.replace(typed, meant), &column.join("_"))
    };
    whole.split(['_', '*']).any(|typed| column.iter().any(|meant| corrects(typed, meant)))
}

/// A short word is one letter away from many other words, so the longer it is, the more edits count.
fn is_typo(typed: &str, meant: &str, tolerance: Tolerance) -> bool {
    let length = typed.chars().count().max(meant.chars().count());
    let is_reordering = typed.len() == meant.len() && typed.chars().all(|letter| meant.contains(letter));
    let most_edits = match (tolerance, length) {
        (Tolerance::Wide, 9..) => 2,
        (Tolerance::Wide, 3..) | (_, 5..) => 1,
        (_, 3..) if is_reordering => 1,
        _ => 0,
    };
    osa_distance(typed, meant) <= most_edits
}

#[cfg(test)]
mod tests {
    use super::{Tolerance::*, *};

    #[test]
    fn each_typo_is_found_from_its_tolerance_on_and_unrelated_names_never() {
        for (item, column, least) in [
            ("EMAIL", "email", Some(Spelling)),
            ("e_mail", "email", Some(Spelling)),
            ("email ", "email", Some(Spelling)),
            ("card_number", "cardNumber", Some(Spelling)),
            ("card_*", "CardNumber", Some(Spelling)),
            ("*_SSN", "spouse_ssn", Some(Spelling)),
            ("emial", "email", Some(Narrow)),
            ("emails", "email", Some(Narrow)),
            ("snn", "ssn", Some(Narrow)),
            ("card_numbr", "card_number", Some(Narrow)),
            ("address1", "address2", Some(Narrow)),
            ("crad_*", "card_number", Some(Narrow)),
            ("public.users.email", "email", Some(Narrow)),
            ("address.street", "address", Some(Narrow)),
            ("card", "cart", Some(Wide)),
            ("user_ip", "user_id", Some(Wide)),
            ("email", "email_address", Some(Wide)),
            ("e_mail*", "email_address", Some(Wide)),
            ("phonenumber", "fone_number", Some(Wide)),
            ("first_name", "last_name", None),
            ("password", "passport", None),
            ("ip", "id", None),
            ("customer_id", "id", None),
            ("card_*", "discard_reason", None),
            ("größe", "é", None),
            ("", "email", None),
        ] {
            let found = [Spelling, Narrow, Wide].into_iter().find(|tolerance| may_mean(item, column, *tolerance));
            assert_eq!(found, least, "{item} {column}");
        }
    }
}
