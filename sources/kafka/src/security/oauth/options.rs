//! Gathers the login from the places where Java's clients and librdkafka take it.

use std::collections::BTreeMap;

use anabranch_api::{Code, FilePath, Problem};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Tokens,
    endpoint::{Endpoint, Trust},
};
use crate::security::{
    jaas::Entry,
    keys::{JAAS, MECHANISM, TOKEN_CA_FILE, TOKEN_URL, first_stated, ignored},
};

const CLIENT_ID: &str = "properties.sasl.oauthbearer.client.credentials.client.id";
const SECRET: &str = "properties.sasl.oauthbearer.client.credentials.client.secret";
const SCOPE: &str = "properties.sasl.oauthbearer.scope";
const EXTENSIONS: &str = "properties.sasl.oauthbearer.extensions";

#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct OAuthOptions {
    /// For OAUTHBEARER: where the job gets tokens for its client id and secret.
    #[serde(rename = "properties.sasl.oauthbearer.token.endpoint.url")]
    #[schemars(example = "https://login.example.com/oauth2/token")]
    url: Option<String>,

    /// The client's id at the token endpoint. By default it is `clientId` in `sasl.jaas.config`.
    #[serde(rename = "properties.sasl.oauthbearer.client.credentials.client.id")]
    client_id: Option<String>,

    /// The client's secret. By default it is `clientSecret` in `sasl.jaas.config`.
    #[serde(rename = "properties.sasl.oauthbearer.client.credentials.client.secret")]
    #[schemars(example = "${env:KAFKA_CLIENT_SECRET}")]
    secret: Option<String>,

    /// The scope to ask for. By default it is `scope` in `sasl.jaas.config`, or else none.
    #[serde(rename = "properties.sasl.oauthbearer.scope")]
    scope: Option<String>,

    /// In place of `extension_NAME` in `sasl.jaas.config`, by librdkafka's name: what the brokers get beside the token.
    #[serde(rename = "properties.sasl.oauthbearer.extensions")]
    #[schemars(example = "logicalCluster=lkc-abc123,identityPoolId=pool-xyz")]
    extensions: Option<String>,

    /// A PEM file with the authorities that sign the token endpoint's certificate. By default it is
    /// `ssl.truststore.location` in `sasl.jaas.config`, or else the system's are trusted.
    #[serde(rename = "properties.https.ca.location")]
    ca_file: Option<FilePath>,

    /// The properties of this mechanism that have no parameter of their own.
    #[serde(skip)]
    others: BTreeMap<String, String>,
}

impl OAuthOptions {
    /// Takes the properties that concern only this mechanism out of `others`.
    pub(crate) fn take_own(&mut self, others: &mut BTreeMap<String, String>) {
        let is_own = |(name, _): &(String, _)| name.starts_with("sasl.oauthbearer.") || name.starts_with("sasl.login.");
        (self.others, *others) = std::mem::take(others).into_iter().partition(is_own);
    }

    pub(crate) fn first_stated(&self) -> Option<String> {
        let declared = first_stated([
            (TOKEN_URL, self.url.is_some()),
            (CLIENT_ID, self.client_id.is_some()),
            (SECRET, self.secret.is_some()),
            (SCOPE, self.scope.is_some()),
            (EXTENSIONS, self.extensions.is_some()),
            (TOKEN_CA_FILE, self.ca_file.is_some()),
        ]);
        declared.map(str::to_owned).or_else(|| self.others.keys().next().map(|name| format!("properties.{name}")))
    }

    pub(crate) fn check(mut self, entry: Option<&Entry>, problems: &mut Vec<Problem>) -> Result<Tokens, Problem> {
        let client_id = self.others.remove("sasl.oauthbearer.client.id");
        let secret = self.others.remove("sasl.oauthbearer.client.secret");
        let encodes = self.others.remove("sasl.oauthbearer.header.urlencode");
        problems.extend(self.others.iter().filter_map(|(name, value)| check_other(name, value.trim()).err()));
        if entry.is_some_and(|entry| entry.module != "OAuthBearerLoginModule") {
            return Err(Problem::error(JAAS, format!("this `{MECHANISM}` needs an OAuthBearerLoginModule")));
        }
        let missing = |what: &str| Problem::error(MECHANISM, format!("needs {what}")).with_code(Code::MissingKey);
        // As in Java, a property goes before the option of the login module.
        let option = |name| entry.and_then(|entry| entry.option(name)).map(str::to_owned);
        let required = |stated: Option<String>, name, key| {
            let value = stated.or_else(|| option(name)).map(|value| value.trim().to_owned());
            value.filter(|value| !value.is_empty()).ok_or_else(|| missing(&format!("`{key}`, or `{name}` in `{JAAS}`")))
        };
        let endpoint = Endpoint {
            url: parse_url(&self.url.ok_or_else(|| missing(&format!("`{TOKEN_URL}`")))?)?,
            client_id: required(self.client_id.or(client_id), "clientId", CLIENT_ID)?,
            secret: required(self.secret.or(secret), "clientSecret", SECRET)?,
            scope: self.scope.or_else(|| option("scope")).filter(|scope| !scope.trim().is_empty()),
            encodes_credentials: encodes.map_or(Ok(false), |text| parse_switch(&text))?,
            trust: trust(self.ca_file, entry)?,
        };
        Ok(Tokens::new(endpoint, extensions(self.extensions.as_deref(), entry)?))
    }
}

fn parse_url(text: &str) -> Result<Url, Problem> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Problem::error(TOKEN_URL, "must be a URL that starts with https:// or http://"))
}

fn parse_switch(text: &str) -> Result<bool, Problem> {
    let switch = text.trim().to_lowercase().parse();
    switch.map_err(|_| Problem::error("properties.sasl.oauthbearer.header.urlencode", "must be `true` or `false`"))
}

fn trust(ca_file: Option<FilePath>, entry: Option<&Entry>) -> Result<Option<Trust>, Problem> {
    let option = |name| entry.and_then(|entry| entry.option(name));
    if option("ssl.keystore.location").or(option("ssl.keystore.key")).is_some() {
        return Err(Problem::error(JAAS, "a client certificate for the token endpoint is not supported"));
    }
    match (ca_file, option("ssl.truststore.location")) {
        (Some(_), Some(_)) => Err(Problem::error(
            TOKEN_CA_FILE,
            format!("cannot be set together with `ssl.truststore.location` in `{JAAS}`"),
        )),
        (Some(store), None) => Ok(Some(Trust { key: TOKEN_CA_FILE, store, password: None })),
        (None, Some(path)) => {
            let password = option("ssl.truststore.password").map(str::to_owned);
            Ok(Some(Trust { key: "ssl.truststore.location", store: FilePath(path.into()), password }))
        }
        (None, None) => Ok(None),
    }
}

fn extensions(listed: Option<&str>, entry: Option<&Entry>) -> Result<Vec<(String, String)>, Problem> {
    let in_entry = entry.into_iter().flat_map(Entry::options);
    let in_entry = in_entry.filter_map(|(name, value)| Some((JAAS, name.strip_prefix("extension_")?, value)));
    let mut stated = Vec::from_iter(in_entry);
    for item in listed.into_iter().flat_map(|list| list.split(',')).filter(|item| !item.trim().is_empty()) {
        let malformed = || Problem::error(EXTENSIONS, "must be `name=value`, separated by commas");
        let (name, value) = item.split_once('=').ok_or_else(malformed)?;
        stated.push((EXTENSIONS, name.trim(), value.trim()));
    }
    let mut extensions = BTreeMap::new();
    for (key, name, value) in stated {
        // These are the rules of RFC 7628.
        if name.is_empty() || name == "auth" || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err(Problem::error(key, "an extension's name must be letters only, and cannot be `auth`"));
        }
        if !value.bytes().all(|byte| byte.is_ascii_graphic() || b" \t\r\n".contains(&byte)) {
            return Err(Problem::error(key, "an extension's value must be printable ASCII"));
        }
        extensions.insert(name.to_owned(), value.to_owned());
    }
    Ok(Vec::from_iter(extensions))
}

/// Checks a property that has no parameter of its own. It passes only if it asks for what the job does anyway.
fn check_other(name: &str, value: &str) -> Result<(), Problem> {
    let key = format!("properties.{name}");
    // Flink and others rename the packages.
    let class = value.rsplit('.').next().unwrap_or(value);
    let (is_met, wanted) = match name.strip_prefix("sasl.oauthbearer.").unwrap_or(name) {
        "sasl.login.callback.handler.class" => {
            (class == "OAuthBearerLoginCallbackHandler", "Kafka's own OAuthBearerLoginCallbackHandler")
        }
        "jwt.retriever.class" => {
            (matches!(class, "DefaultJwtRetriever" | "ClientCredentialsJwtRetriever"), "ClientCredentialsJwtRetriever")
        }
        "method" => (value.eq_ignore_ascii_case("oidc"), "`oidc`"),
        "grant.type" => (value == "client_credentials", "`client_credentials`"),
        "sub.claim.name"
        | "scope.claim.name"
        | "jwt.validator.class"
        | "clock.skew.seconds"
        | "expected.audience"
        | "expected.issuer"
        | "jwks.endpoint.url" => return Err(ignored(&key, "only the brokers check a token")),
        other if other.starts_with("sasl.login.") && other != "sasl.login.class" => {
            return Err(ignored(&key, "the job times its requests for tokens itself"));
        }
        _ => return Err(Problem::error(&key, "is not supported: tokens come only for a client id and a secret")),
    };
    if is_met {
        return Ok(());
    }
    Err(Problem::error(&key, format!("must be {wanted}: tokens come only for a client id and a secret")))
}
