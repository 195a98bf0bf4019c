//! The config keys that the messages of several login methods name, and helpers for their properties.

use anabranch_api::{Code, Problem};

pub(super) const MECHANISM: &str = "properties.sasl.mechanism";
pub(super) const JAAS: &str = "properties.sasl.jaas.config";
pub(super) const TOKEN_URL: &str = "properties.sasl.oauthbearer.token.endpoint.url";
pub(super) const TOKEN_CA_FILE: &str = "properties.https.ca.location";

/// Properties by librdkafka's names.
pub(super) type Native = Vec<(&'static str, String)>;

/// The first of the keys that is set.
pub(super) fn first_stated<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
}

/// The notice for a property that is harmless to ask for, but has no effect.
pub(crate) fn ignored(key: &str, why: &str) -> Problem {
    Problem::notice(key, format!("has no effect: {why}")).with_code(Code::IgnoredOption)
}

/// The warning for a parameter that has an effect only if the parameter `other` has one of these `values`.
pub(super) fn unused(key: &str, other: &str, values: &str) -> Problem {
    Problem::warning(key, format!("has no effect unless `{other}` is {values}")).with_code(Code::IgnoredOption)
}
