//! Names the versions of an object on a disk or on HDFS, which have no compare-and-swap of their own.

/// The start of the name of the file that points to the current version.
pub(super) const POINTER: &str = "current-";
pub(super) const READ_ATTEMPTS: usize = 5;

/// The name of the next version. Its random part keeps a name from ever being used twice.
pub(super) fn next_version(after: Option<&str>) -> String {
    let number = after.map_or(0, |after| number_of(after).unwrap_or(0).saturating_add(1));
    format!("{number}-{:016x}", fastrand::u64(..))
}

/// Whether the file of `version` can be removed. One with a higher number than `current` must stay, since another
/// writer may be about to make it current.
pub(super) fn is_superseded(version: &str, current: &str) -> bool {
    version != current && number_of(version).is_some_and(|number| Some(number) <= number_of(current))
}

fn number_of(version: &str) -> Option<u64> {
    version.split_once('-')?.0.parse().ok()
}
