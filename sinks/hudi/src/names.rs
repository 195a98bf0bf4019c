//! Makes the names of columns and nested fields fit Hudi's Avro schema and its readers.

use std::{borrow::Cow, fmt::Write};

use anabranch_api::{Naming, names};
use anabranch_client_hudi::format::column_names::{META_COLUMNS, OPERATION, is_avro_name, is_letter};

/// Spark, Hive and Trino find a column in any letter case.
pub(crate) const NAMING: Naming = Naming { fit, tells_case_apart: false, names_fields: true };

/// Changes a name only if Hudi cannot store it. A character that is part of a word but no letter, such as `²` or a
/// vowel mark, is spelled by its code, so that different names stay different.
pub(crate) fn fit(name: &str) -> Cow<'_, str> {
    if is_avro_name(name) && !is_hudis_own(name) {
        return name.into();
    }
    let mut fitted = String::new();
    for c in names::plain(name).chars() {
        match is_letter(c) || c.is_ascii_digit() {
            true => fitted.push(c),
            false => drop(write!(fitted, "_x{:x}", u32::from(c))),
        }
    }
    if is_hudis_own(&fitted) {
        fitted.insert_str(0, "source");
    }
    fitted.into()
}

fn is_hudis_own(name: &str) -> bool {
    META_COLUMNS.iter().chain([&OPERATION]).any(|own| own.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use anabranch_client_hudi::format::column_names::check;

    use super::*;

    #[test]
    fn a_name_is_changed_only_if_it_does_not_fit() {
        for (name, fitted) in [
            ("OrderID", "OrderID"),
            ("größe", "größe"),
            ("价格", "价格"),
            ("Unit Price ($)", "unit_price"),
            ("shipTo-city", "shipTo_city"),
            ("30_day_sales", "_30_day_sales"),
            ("a.b", "a_b"),
            ("", "_"),
            ("m²", "m_xb2"),
            ("नाम", "न_x93eम"),
            ("_hoodie_record_key", "source_hoodie_record_key"),
            ("_HOODIE_FILE_NAME", "source_hoodie_file_name"),
        ] {
            assert_eq!(fit(name), fitted);
        }
    }

    #[test]
    fn any_name_fits_and_then_stays() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters: Vec<_> = "aZ_09 .-é²İß价😀𝐀\u{301}\0`".chars().collect();
        for _ in 0..5000 {
            let name: String = (0..random.usize(..6)).map(|_| letters[random.usize(..letters.len())]).collect();
            let fitted = fit(&name);
            assert_eq!((check(&fitted), fit(&fitted)), (Ok(()), fitted.clone()), "{name:?}");
        }
    }
}
