//! The names that Hudi's Avro schema takes for columns and nested fields, and those of Hudi's own columns.

use unicode_general_category::{GeneralCategory, get_general_category};

pub const RECORD_KEY: &str = "_hoodie_record_key";
pub const PARTITION_PATH: &str = "_hoodie_partition_path";
pub const SEQUENCE_NUMBER: &str = "_hoodie_commit_seqno";
pub(crate) const FILE_NAME: &str = "_hoodie_file_name";
/// The columns that Hudi puts in front of a table's own, in their order.
pub const META_COLUMNS: [&str; 5] = ["_hoodie_commit_time", SEQUENCE_NUMBER, RECORD_KEY, PARTITION_PATH, FILE_NAME];
/// A sixth meta column, in the tables that Flink writes in its changelog mode. Readers hide a column of this name.
pub const OPERATION: &str = "_hoodie_operation";
/// Hudi's readers hide a row in which this column is true.
pub const DELETE_FLAG: &str = "_hoodie_is_deleted";

/// Checks that a column or a nested field can have this name. The error is a sentence for the user.
pub fn check(name: &str) -> Result<(), String> {
    if META_COLUMNS.contains(&name) {
        return Err(format!("`{name}` is one of Hudi's own columns"));
    }
    if is_avro_name(name) {
        return Ok(());
    }
    Err(format!("Hudi cannot store the name {name:?}: it takes letters, digits and `_`, and no digit first"))
}

/// Whether Avro takes this as the name of a field.
pub fn is_avro_name(name: &str) -> bool {
    name.starts_with(is_letter) && name.chars().all(|c| is_letter(c) || c.is_ascii_digit())
}

/// Whether a name may start with this character. Java's Avro parser tests one UTF-16 unit at a time, so it takes no
/// letter that needs two.
pub fn is_letter(c: char) -> bool {
    use GeneralCategory::*;
    let letters = [UppercaseLetter, LowercaseLetter, TitlecaseLetter, ModifierLetter, OtherLetter];
    c == '_' || (c.len_utf16() == 1 && letters.contains(&get_general_category(c)))
}
