//! Finds what was meant by a mistyped name.

/// The candidate that is nearest to `typed`, if it is near enough for a typo.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let most = (typed.len() / 3).clamp(1, 6) + usize::from(typed.len() >= 4);
    within(most, typed, candidates)
}

/// The nearest candidate within `most` edits. Letter case and the choice of separator cost nothing.
pub(crate) fn within<'a>(most: usize, typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |name: &str| name.to_lowercase().replace(['-', '_', '.', ' '], "");
    let typed = letters(typed);
    let distance = |candidate: &'a str| {
        let other = letters(candidate);
        let distance = (other.len().abs_diff(typed.len()) <= most).then(|| strsim::osa_distance(&typed, &other))?;
        (distance <= most && distance < other.len().min(typed.len())).then_some((distance, candidate))
    };
    candidates.into_iter().filter_map(distance).min_by_key(|&(distance, _)| distance).map(|(_, name)| name)
}

/// The nearest key, or else the shortest that holds every word of `typed`, as `buckets` is part of a longer key.
pub(crate) fn nearest_key<'a>(typed: &str, keys: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let words = |key: &str| key.split(['.', '-', '_']).map(str::to_lowercase).collect::<Vec<_>>();
    nearest(typed, keys.clone()).or_else(|| {
        let typed = words(typed);
        keys.filter(|key| typed.iter().all(|word| words(key).contains(word))).min_by_key(|key| key.len())
    })
}

/// Such as "`a`, `b` or `c`".
pub(crate) fn alternatives<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 16;
    let mut names: Vec<_> = names.into_iter().take(MOST + 1).map(|name| format!("`{name}`")).collect();
    if let Some(beyond) = names.get_mut(MOST) {
        *beyond = "another".into();
    }
    match names.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => "nothing".into(),
    }
}

/// The help for a name that is none of `names`.
pub(crate) fn expected_one_of<'a>(typed: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    match nearest(typed, names.clone()) {
        Some(meant) if names.clone().count() == 1 => format!("did you mean `{meant}`?"),
        Some(meant) => format!("did you mean `{meant}`? Expected {}", alternatives(names)),
        None => format!("expected {}", alternatives(names)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typos_find_their_key_and_other_words_find_none() {
        let keys = ["path", "commit-interval", "commit-rows", "hoodie.bucket.index.num.buckets"];
        for (typed, meant) in [
            ("paht", Some("path")),
            ("commitInterval", Some("commit-interval")),
            ("COMMIT_ROWS", Some("commit-rows")),
            ("num.buckets", Some("hoodie.bucket.index.num.buckets")),
            ("colour", None),
            ("x", None),
        ] {
            assert_eq!(nearest_key(typed, keys.into_iter()), meant, "{typed}");
        }
    }
}
