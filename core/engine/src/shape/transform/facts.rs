//! The names of the [facts](anabranch_api::Facts) that a transform leaves for the stages after it.

/// The row fails the filter. It is still an upsert only because its values must be kept.
pub(crate) const OUTSIDE: &str = "outside";
/// The row is a delete only because it fails the filter.
pub(crate) const WAS_UPSERT: &str = "was-upsert";
/// A later change of the row may leave some of these values out.
pub(crate) const IS_LARGE: &str = "is-large";
/// The row is outside, and a null in it may stand for a value that could not be computed.
pub(crate) const HAS_GAPS: &str = "has-gaps";
/// The row was looked up in the source, so its columns may be later ones than those of the records around it.
pub(crate) const IS_PRESENT: &str = "is-present";
/// Some expression must wait until the row's unchanged values are filled in.
pub(crate) const IS_UNDECIDED: &str = "is-undecided";

/// The rows for which the expression with this digest waits.
pub(crate) fn waiting_for(digest: &str) -> String {
    format!("waits:{digest}")
}

/// The values of a source column that a waiting expression reads.
pub(crate) fn input(column: &str) -> String {
    format!("input:{column}")
}

/// The results of the expression with this digest, from before the journal.
pub(super) fn results_of(digest: &str) -> String {
    format!("results:{digest}")
}

/// For each of those results, why it failed, or an empty string if it is unchanged.
pub(super) fn causes_of(digest: &str) -> String {
    format!("causes:{digest}")
}
