//! Says why a column is suspected of being an excluded one, and what to set if it is and if it is not.

use anabranch_api::Shape;

/// How many columns a message names.
const MAX_NAMED: usize = 20;

pub(super) struct Suspect {
    pub(super) column: String,
    pub(super) reason: Reason,
}

pub(super) enum Reason {
    /// It nearly matches this item of `exclude`.
    Resembles(String),
    /// It is new, and this excluded column is gone.
    MayReplace(String),
    /// The source says that it is this excluded column.
    Replaces(String),
    /// `exclude` matches it, but the source has made it part of the key.
    IsKey,
}

impl Suspect {
    fn describe(&self) -> String {
        let column = self.column.escape_debug();
        match &self.reason {
            Reason::Resembles(item) => format!("`exclude` has `{item}`, which nearly matches the column `{column}`"),
            Reason::MayReplace(gone) => {
                format!(
                    "column `{column}` is new, and may be the excluded `{}` under another name",
                    gone.escape_debug()
                )
            }
            Reason::Replaces(gone) => format!("the excluded column `{}` is now named `{column}`", gone.escape_debug()),
            Reason::IsKey => format!("`exclude` matches `{column}`, which is part of the source's key"),
        }
    }
}

/// The message and the hint with which a table stops.
pub(super) fn explain(suspects: &[Suspect], shape: &Shape) -> (String, String) {
    let suspects = &suspects[..suspects.len().min(MAX_NAMED)];
    let causes: Vec<_> = suspects.iter().map(Suspect::describe).collect();
    let names: Vec<_> = suspects.iter().map(|suspect| format!("{:?}", suspect.column)).collect();
    let names = names.join(", ");
    let keep_out = match suspects.iter().any(|suspect| matches!(suspect.reason, Reason::IsKey)) {
        true => format!("set a `key` of other columns, and have {names} in `exclude`"),
        false => format!("add {names} to `exclude`"),
    };
    let replicate = match shape.include.is_empty() {
        true => format!("set `include: [\"*\", {names}]`"),
        false => format!("add {names} to `include`"),
    };
    let choice = if suspects.len() > 1 { ". Each column can go either way" } else { "" };
    let hint = format!(
        "in the entry `{}` of `tables`: to keep the values out, {keep_out}; to replicate them, {replicate}{choice}",
        shape.entry
    );
    (causes.join("; "), hint)
}
