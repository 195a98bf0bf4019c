//! The permissions of what a job stores under `state`, and the names that they apply to.

pub(crate) const FOLDER_MODE: u32 = 0o700;
pub(crate) const FILE_MODE: u32 = 0o600;
/// The permissions of the group and of everyone else.
pub(crate) const OF_OTHERS: u32 = 0o077;

/// What a job stores directly in its folder.
const OWN_NAMES: [&str; 8] =
    ["sinks", "workers", "dead-letters", "lease", "running", "tables.json", "errors.json", "states.json"];

/// Whether the job itself stores something under this name. A table may lie in the job's folder too, and its readers
/// must keep their access.
pub(crate) fn is_own(name: &str) -> bool {
    OWN_NAMES.iter().any(|own| {
        let rest = name.trim_start_matches('.').strip_prefix(own);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '#', '%']))
    })
}
