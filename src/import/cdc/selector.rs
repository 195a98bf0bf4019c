//! Flink CDC's way to name tables: regular expressions between dots, in which `\.` is any character.

use anabranch_config_schema::matches_pattern;

use crate::import::{remark::Refusal, settings::Setting};

/// Stands for `\.` while a selector is cut at its dots.
const ANY: &str = "\u{1}";
const SPECIAL: &str = "\u{1}\\[](){}|*+?^$";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Selector {
    /// For the last two parts of a name, which a Debezium topic has too.
    pub(super) regex: String,
    /// The same as one of our patterns.
    pub(super) pattern: String,
    /// False if the pattern also matches tables that the regular expression does not.
    pub(super) is_exact: bool,
}

impl Selector {
    pub(super) fn all_in(setting: &Setting) -> Result<Vec<Self>, Refusal> {
        let invalid = || setting.place.refusal(format!("expected `database.table` in `{}`", setting.key));
        setting.value.split(',').map(|text| Self::of(text.trim()).ok_or_else(invalid)).collect()
    }

    fn of(text: &str) -> Option<Self> {
        let text = text.replace(r"\.", ANY);
        let ([_, namespace, table] | [namespace, table]) = text.split('.').collect::<Vec<_>>()[..] else { return None };
        let regex = |part: &str| match part.contains('|') {
            true => format!("({})", part.replace(ANY, "[^.]")),
            false => part.replace(ANY, "[^.]"),
        };
        let [(first, is_first_exact), (second, is_second_exact)] = [namespace, table].map(pattern_of);
        Some(Self {
            regex: format!(r"{}\.{}", regex(namespace), regex(table)),
            pattern: format!("{first}.{second}"),
            is_exact: is_first_exact && is_second_exact,
        })
    }

    pub(super) fn is_one_table(&self) -> bool {
        !self.pattern.contains('*')
    }

    pub(super) fn parts(&self) -> (&str, &str) {
        self.pattern.split_once('.').unwrap_or_default()
    }

    /// Whether every table of `other` is surely one of these.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self == other || (self.is_exact && matches_pattern(&self.pattern, &other.pattern))
    }

    /// Whether a table could match both patterns.
    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        let (own, theirs) = (self.parts(), other.parts());
        may_overlap(own.0, theirs.0) && may_overlap(own.1, theirs.1)
    }
}

fn pattern_of(part: &str) -> (String, bool) {
    let pieces: Vec<_> = part.split(&format!("{ANY}*")).flat_map(|piece| piece.split("\u{1}+")).collect();
    if !pieces.iter().any(|piece| piece.contains(|c| SPECIAL.contains(c))) {
        return (pieces.join("*"), true);
    }
    let (start, rest) = part.split_at(part.find(|c| SPECIAL.contains(c)).unwrap_or(0));
    // A choice or a quantifier makes the plain text before it optional.
    let is_certain = !part.contains('|') && !rest.starts_with(['*', '?', '{']);
    (format!("{}*", if is_certain { start } else { "" }), false)
}

fn may_overlap(one: &str, other: &str) -> bool {
    let ends = |pattern: &'_ str| Some((pattern.split_once('*')?.0.to_owned(), pattern.rsplit_once('*')?.1.to_owned()));
    match (ends(one), ends(other)) {
        (Some((start, end)), Some((other_start, other_end))) => {
            (start.starts_with(&other_start) || other_start.starts_with(&start))
                && (end.ends_with(&other_end) || other_end.ends_with(&end))
        }
        _ => matches_pattern(one, other) || matches_pattern(other, one),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_at_least_the_tables_of_its_selector() {
        for (text, regex, pattern, is_exact) in [
            ("shop.orders", r"shop\.orders", "shop.orders", true),
            (r"db.public.\.*", r"public\.[^.]*", "public.*", true),
            (r"shop_\.+.a\.*z", r"shop_[^.]+\.a[^.]*z", "shop_*.a*z", true),
            ("shop.order_[0-9]+", r"shop\.order_[0-9]+", "shop.order_*", false),
            ("shop.orders?", r"shop\.orders?", "shop.*", false),
            ("shop.a|b", r"shop\.(a|b)", "shop.*", false),
        ] {
            assert_eq!(Selector::of(text), Some(Selector { regex: regex.into(), pattern: pattern.into(), is_exact }));
        }
    }
}
