//! Puts the files of a log in order, by their names and by what their times show.

use std::cmp::Ordering;

use jiff::SignedDuration;

use super::log::{Age, Generation};
use crate::natural_order::natural_order;

/// Files that were written closer together than this may have been copied, and their times say little.
pub(super) const TELLING_GAP: SignedDuration = SignedDuration::from_secs(2);
/// Large files that are copied one after the other may be this far apart.
const COPYING_TIME: SignedDuration = SignedDuration::from_mins(1);
/// A compressed file may have the time of its compression, this long after its last record.
const COMPRESSION_DELAY: SignedDuration = SignedDuration::from_hours(1);

/// Sorts the files of one log, the oldest first.
pub(super) fn sort(files: &mut Vec<Generation>) {
    let mut suffixed = Vec::from_iter(files.extract_if(.., |file| file.age == Age::Suffixed));
    files.sort_by(by_name);
    let current = files.pop_if(|file| file.age == Age::Current);
    let first_numbered = files.partition_point(|file| matches!(file.age, Age::Dated(_)));
    if counts_up(&files[first_numbered..], current.is_some()) {
        files[first_numbered..].sort_by_key(|file| if let Age::Numbered(number) = file.age { number } else { 0 });
    }
    suffixed.sort_by(|a, b| a.file.path.cmp(&b.file.path));
    for file in suffixed {
        let first_newer = files.iter().position(|other| other.file.info.modified > file.file.info.modified);
        files.insert(first_newer.unwrap_or(files.len()), file);
    }
    if let Some(current) = current {
        let builds_on_it = |file: &Generation| file.is_named && lead(file, &current) >= COPYING_TIME;
        let is_base = current.file.info.size > 0 && files.iter().all(builds_on_it);
        files.insert(if is_base { 0 } else { files.len() }, current);
    }
}

/// The order of logrotate's names: dated files, then numbered ones from the highest number down, then the current file.
fn by_name(a: &Generation, b: &Generation) -> Ordering {
    let by_age = match (&a.age, &b.age) {
        (Age::Dated(a), Age::Dated(b)) => natural_order(a, b),
        (Age::Numbered(a), Age::Numbered(b)) => b.cmp(a),
        (Age::Current, Age::Current) => Ordering::Equal,
        (Age::Dated(_), _) | (_, Age::Current) => Ordering::Less,
        _ => Ordering::Greater,
    };
    by_age.then(b.is_compressed().cmp(&a.is_compressed())).then_with(|| a.file.path.cmp(&b.file.path))
}

/// Whether a higher number means a newer file, as with exports in parts and with Log4j 2. Only the files' times can
/// show that. `numbered` starts with the highest number.
fn counts_up(numbered: &[Generation], has_current: bool) -> bool {
    // While a file is being compressed, its plain form follows it.
    let files = Vec::from_iter(numbered.chunk_by(|a, b| a.age == b.age).filter_map(<[_]>::last));
    // A compressed file is older than a plain one, even if compressing it gave it a newer time.
    let step = |pair: &[&Generation]| match (pair[0].is_compressed(), pair[1].is_compressed()) {
        (true, false) => SignedDuration::from_nanos(-1),
        (false, true) => gap(pair[0], pair[1]).max(SignedDuration::from_nanos(1)),
        _ => gap(pair[0], pair[1]),
    };
    let steps = Vec::from_iter(files.windows(2).map(step));
    let rises = steps.iter().any(|step| step.is_positive());
    let falls = steps.iter().any(|step| step.is_negative());
    match has_current {
        true => !falls && steps.iter().fold(SignedDuration::ZERO, |sum, &step| sum + step) >= TELLING_GAP,
        // Without a current file, these are taken for parts unless their times only fall as their numbers rise.
        false => rises || !falls,
    }
}

/// Whether the files' times contradict that `first` comes before `second`. If both names have a date, the times are
/// ignored.
pub(crate) fn is_contradicted(first: &Generation, second: &Generation) -> bool {
    let are_dated = matches!((&first.age, &second.age), (Age::Dated(_), Age::Dated(_)));
    !are_dated && lead(first, second) >= TELLING_GAP
}

/// How much later than `other` the last record of `file` was written, at least.
fn lead(file: &Generation, other: &Generation) -> SignedDuration {
    gap(file, other) - if file.is_compressed() { COMPRESSION_DELAY } else { SignedDuration::ZERO }
}

fn gap(file: &Generation, other: &Generation) -> SignedDuration {
    file.file.info.modified.duration_since(other.file.info.modified)
}
