//! Asks an OAuth 2.0 token endpoint for a token, by the grant `client_credentials`.

use std::time::{Duration, Instant, SystemTime};

use anabranch_api::{Error, FilePath, Result};
use anabranch_client_http::{self as http, Failure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Certificate, Client, RequestBuilder, StatusCode, Url,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde_json::Value;

use crate::security::{
    keys::{TOKEN_CA_FILE, TOKEN_URL},
    tls,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_REASON_CHARS: usize = 300;
/// For a token that does not say how long it lasts. Few endpoints give less.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);
/// What a form escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');

/// Not `Debug`, since it holds secrets.
pub(super) struct Endpoint {
    pub(super) url: Url,
    pub(super) client_id: String,
    pub(super) secret: String,
    pub(super) scope: Option<String>,
    /// Whether the id and the secret are URL-encoded, as RFC 6749 asks. Kafka's clients do so only on request, since
    /// not every endpoint decodes them.
    pub(super) encodes_credentials: bool,
    /// By default the system's authorities are trusted.
    pub(super) trust: Option<Trust>,
}

pub(super) struct Trust {
    /// The name under which the user gave the store.
    pub(super) key: &'static str,
    pub(super) store: FilePath,
    pub(super) password: Option<String>,
}

pub(crate) struct Token {
    pub(super) text: String,
    pub(super) received: Instant,
    pub(super) life: Duration,
}

impl Endpoint {
    /// Blocks. Its callers include threads that belong to no runtime.
    pub(super) fn fetch(&self) -> Result<Token> {
        let request = self.request()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| Error::io("cannot ask for a token", &cause))?;
        let answer = runtime.block_on(http::send(request, MAX_ANSWER_BYTES));
        // A look-up of the host's name may outlast the timeout.
        runtime.shutdown_background();
        let (status, body) = answer.map_err(|failure| self.explain(failure))?;
        let body = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() { self.token_in(&body) } else { Err(self.refusal(status, &body)) }
    }

    /// The endpoint for messages, without the parts of the URL that may hold secrets.
    pub(super) fn name(&self) -> String {
        format!("the token endpoint at {}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    fn request(&self) -> Result<RequestBuilder> {
        let escape = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
        let credential = |text: &str| if self.encodes_credentials { escape(text) } else { text.to_owned() };
        let scope = self.scope.as_ref().map(|scope| format!("&scope={}", escape(scope.trim())));
        let request = self.client()?.post(self.url.clone());
        Ok(request
            .basic_auth(credential(&self.client_id), Some(credential(&self.secret)))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(format!("grant_type=client_credentials{}", scope.unwrap_or_default())))
    }

    fn client(&self) -> Result<Client> {
        let unusable = |cause| Error::failed(format!("cannot start a client for {}: {cause}", self.name()));
        let mut builder = http::builder(TIMEOUT, self.url.scheme() == "https");
        if let Some(Trust { key, store, password }) = &self.trust {
            let pem = tls::Input::File(key, store).authorities(password.as_deref(), "ssl.truststore.password")?;
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).map_err(unusable)?);
        }
        builder.build().map_err(unusable)
    }

    fn explain(&self, failure: Failure) -> Error {
        let name = self.name();
        let check_url = format!("check `{TOKEN_URL}`");
        match failure {
            Failure::Unreachable(cause) => {
                Error::unavailable(format!("cannot reach {name}: {cause}")).with_hint(check_url)
            }
            Failure::Untrusted(cause) => Error::failed(format!("the certificate of {name} is not trusted: {cause}"))
                .with_hint(format!("for a private authority, name its PEM file in `{TOKEN_CA_FILE}`")),
            Failure::TooLarge => {
                Error::failed(format!("{name} sends more than {} MB", MAX_ANSWER_BYTES >> 20)).with_hint(check_url)
            }
        }
    }

    fn refusal(&self, status: StatusCode, body: &Value) -> Error {
        let code = body["error"].as_str();
        if http::is_transient(status) || matches!(code, Some("temporarily_unavailable" | "server_error")) {
            return Error::unavailable(format!("{} answers {status}", self.name()));
        }
        if !matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Error::failed(format!("{} answers {status}", self.name()))
                .with_hint(format!("check `{TOKEN_URL}`"));
        }
        let reasons = [code, body["error_description"].as_str()].into_iter().flatten();
        let reasons = String::from_iter(reasons.map(|reason| format!(": {}", self.printable(reason))));
        let hint = match code {
            Some("invalid_scope") => "check the scope, and that this client may have it",
            _ => "check the client's id and secret, and that it may use the grant `client_credentials`",
        };
        Error::failed(format!("{} refuses the job with {status}{reasons}", self.name())).with_hint(hint)
    }

    /// Makes the endpoint's reason safe to print. It may repeat the secret that it was sent.
    fn printable(&self, reason: &str) -> String {
        let escaped = utf8_percent_encode(&self.secret, ESCAPED).to_string();
        let reason = reason.replace(&self.secret, "***").replace(&escaped, "***");
        reason.chars().take_while(|char| !char.is_control()).take(MAX_REASON_CHARS).collect()
    }

    fn token_in(&self, body: &Value) -> Result<Token> {
        let is_token = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        let Some(text) = body["access_token"].as_str().filter(is_token) else {
            let message = format!("{} answers with no `access_token`", self.name());
            return Err(Error::unavailable(message).with_hint(format!("check `{TOKEN_URL}`")));
        };
        let Some(life) = life_of(text, &body["expires_in"], SystemTime::now()) else {
            let message = format!("{} gives a token that has expired", self.name());
            return Err(Error::unavailable(message).with_hint("check the clock of this machine"));
        };
        Ok(Token { text: text.to_owned(), received: Instant::now(), life })
    }
}

/// The shorter of what the answer and the token say. `None` if the token has expired by all that is known.
fn life_of(token: &str, expires_in: &Value, now: SystemTime) -> Option<Duration> {
    // Some endpoints send numbers as text.
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let claims = token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
    let claims: Value = claims.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let stated = [number(expires_in), number(&claims["exp"]).map(|expiry| expiry - now)];
    if stated == [None, None] {
        return Some(ASSUMED_LIFE);
    }
    let seconds = stated.into_iter().flatten().filter(|seconds| *seconds > 0.0).reduce(f64::min)?;
    Some(Duration::from_secs_f64(seconds.min(LONGEST_LIFE.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_lasts_as_long_as_both_the_answer_and_its_claims_allow() {
        let jwt = |expiry: u64| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{expiry}}}"#)));
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        for (token, expires_in, expected) in [
            (jwt(1060), json!(3600), Some(60)),
            (jwt(9000), json!("90"), Some(90)),
            (jwt(1060), json!(null), Some(60)),
            // This machine's clock is ahead.
            (jwt(900), json!(60), Some(60)),
            (jwt(900), json!(null), None),
            ("opaque".into(), json!(null), Some(300)),
            ("opaque".into(), json!(1e300), Some(86_400)),
            ("opaque".into(), json!("NaN"), None),
        ] {
            assert_eq!(life_of(&token, &expires_in, now), expected.map(Duration::from_secs), "{expires_in}");
        }
    }
}
