//! The registry's parameters. Flink puts the name of the format in front of each, so each format has a set.

use anabranch_api::{OneOrMany, Problem};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Credentials, Registry};

macro_rules! registry_options {
    ($name:ident, $url:literal, $user_info:literal, $token:literal) => {
        #[derive(Clone, Deserialize, JsonSchema)]
        pub struct $name {
            /// The schema registry for this format: a URL, which may have a path, or several to try in turn.
            #[serde(rename = $url, default)]
            #[schemars(example = "http://localhost:8081")]
            url: OneOrMany,

            /// The registry's user and password, as `user:password`. They may also be part of the URL.
            #[serde(rename = $user_info)]
            #[schemars(example = "${env:REGISTRY_USER_INFO}")]
            user_info: Option<String>,

            /// A bearer token for the registry.
            #[serde(rename = $token)]
            #[schemars(example = "${env:REGISTRY_TOKEN}")]
            token: Option<String>,
        }

        impl $name {
            /// `is_used` says whether the source has this format. Does no I/O.
            pub fn check(self, is_used: bool, problems: &mut Vec<Problem>) -> Option<Registry> {
                check([$url, $user_info, $token], self.url.0, self.user_info, self.token, is_used, problems)
            }
        }
    };
}

registry_options!(
    AvroOptions,
    "avro-confluent.url",
    "avro-confluent.basic-auth.user-info",
    "avro-confluent.bearer-auth.token"
);
registry_options!(
    DebeziumAvroOptions,
    "debezium-avro-confluent.url",
    "debezium-avro-confluent.basic-auth.user-info",
    "debezium-avro-confluent.bearer-auth.token"
);
registry_options!(
    ProtobufOptions,
    "protobuf-confluent.url",
    "protobuf-confluent.basic-auth.user-info",
    "protobuf-confluent.bearer-auth.token"
);
registry_options!(
    DebeziumProtobufOptions,
    "debezium-protobuf-confluent.url",
    "debezium-protobuf-confluent.basic-auth.user-info",
    "debezium-protobuf-confluent.bearer-auth.token"
);

fn check(
    keys: [&str; 3],
    urls: Vec<String>,
    user_info: Option<String>,
    token: Option<String>,
    is_used: bool,
    problems: &mut Vec<Problem>,
) -> Option<Registry> {
    let [url_key, user_key, token_key] = keys;
    if !is_used {
        let set = keys.into_iter().zip([!urls.is_empty(), user_info.is_some(), token.is_some()]).filter(|(_, is)| *is);
        let format = url_key.trim_end_matches(".url");
        problems
            .extend(set.map(|(key, _)| Problem::warning(key, format!("has no effect unless `format` is `{format}`"))));
        return None;
    }
    let mut report = |key, message: &str| problems.push(Problem::error(key, message));
    let parse = |text: &str| Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let urls: Option<Vec<_>> = urls.iter().flat_map(|entry| entry.split(',')).map(parse).collect();
    match &urls {
        None => report(url_key, "must be a URL such as http://localhost:8081"),
        Some(urls) if urls.is_empty() => {
            report(url_key, &format!("this format needs a schema registry in `{url_key}`"))
        }
        Some(_) => {}
    }
    let login = user_info.as_ref().and_then(|text| text.split_once(':'));
    let credentials = match (login, token) {
        (Some((user, password)), None) => Credentials::Basic { user: user.into(), password: password.into() },
        (None, None) if user_info.is_none() => Credentials::InUrl,
        (None, Some(token)) if user_info.is_none() => Credentials::Bearer(token),
        (_, Some(_)) => {
            report(token_key, &format!("give either this or `{user_key}`"));
            Credentials::InUrl
        }
        (None, None) => {
            report(user_key, "must be the user, a colon and the password");
            Credentials::InUrl
        }
    };
    Some(Registry::new(urls?, credentials))
}
