//! An OAuth token endpoint for one client. It signs its tokens, and a broker checks them with its public key.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use openssl::{
    hash::MessageDigest,
    pkey::{PKey, Private},
    rsa::Rsa,
    sign::Signer,
};
use rustls::ServerConfig;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::http::{self, Request};

const NAME: &str = "https://issuer.invalid";

pub(crate) struct Issuer {
    pub(crate) url: String,
    key: PKey<Private>,
    public_keys: NamedTempFile,
    state: Arc<Mutex<IssuerState>>,
}

pub(crate) struct IssuerState {
    /// As it must arrive.
    pub(crate) secret: &'static str,
    pub(crate) life_seconds: u64,
    pub(crate) is_down: bool,
    pub(crate) issued: usize,
}

impl Issuer {
    /// With signs that a form would escape.
    pub(crate) const SECRET: &str = "open+sesame/=";
    /// The only scope whose tokens are meant for the broker.
    pub(crate) const SCOPE: &str = "api://kafka read";

    pub(crate) fn start() -> Self {
        let rsa = Rsa::generate(2048).expect("a key");
        let [n, e] = [rsa.n(), rsa.e()].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number.to_vec()));
        let keys = json!({"keys": [{"kty": "RSA", "kid": "one", "alg": "RS256", "use": "sig", "n": n, "e": e}]});
        let public_keys = NamedTempFile::new().expect("a file");
        std::fs::write(&public_keys, keys.to_string()).expect("the public key");
        let state = IssuerState { secret: Self::SECRET, life_seconds: 3600, is_down: false, issued: 0 };
        let key = PKey::from_rsa(rsa).expect("a key");
        let mut issuer = Self { url: String::new(), key, public_keys, state: Arc::new(Mutex::new(state)) };
        issuer.url = format!("http://{}/token", issuer.serve(None));
        issuer
    }

    /// Another URL of this endpoint, under a new self-signed certificate that it writes to `certificate`.
    pub(crate) fn with_tls(&self, certificate: &Path) -> String {
        format!("https://{}/token", self.serve(Some(http::self_signed(certificate))))
    }

    fn serve(&self, tls: Option<Arc<ServerConfig>>) -> String {
        let key = self.key.clone();
        let state = self.state.clone();
        http::serve(tls, move |request| answer(request, &key, &mut state.lock().expect("the state")))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, IssuerState> {
        self.state.lock().expect("the state")
    }

    /// For a listener that takes these tokens, and ends a session when its token expires.
    pub(crate) fn listener_settings(&self, listener: &str) -> Vec<String> {
        let prefix = format!("listener.name.{}", listener.to_lowercase());
        let package = "org.apache.kafka.common.security.oauthbearer";
        vec![
            format!("--listener={listener}:SASL_PLAINTEXT"),
            format!("{prefix}.sasl.enabled.mechanisms=OAUTHBEARER"),
            format!("{prefix}.oauthbearer.sasl.jaas.config={package}.OAuthBearerLoginModule required;"),
            format!(
                "{prefix}.oauthbearer.sasl.server.callback.handler.class={package}.OAuthBearerValidatorCallbackHandler"
            ),
            format!("{prefix}.oauthbearer.connections.max.reauth.ms=3600000"),
            format!("sasl.oauthbearer.jwks.endpoint.url={}", self.keys_url()),
            format!("sasl.oauthbearer.expected.issuer={NAME}"),
            "sasl.oauthbearer.expected.audience=kafka".into(),
            "sasl.oauthbearer.clock.skew.seconds=0".into(),
        ]
    }

    /// A broker reads keys only from where its JVM allows.
    pub(crate) fn java_options(&self) -> String {
        format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}", self.keys_url())
    }

    fn keys_url(&self) -> String {
        format!("file:{}", self.public_keys.path().display())
    }
}

fn answer(request: &Request, key: &PKey<Private>, state: &mut IssuerState) -> String {
    let sent = request.credentials.strip_prefix("Basic ").and_then(|text| BASE64_STANDARD.decode(text).ok());
    let sent = String::from_utf8(sent.unwrap_or_default()).expect("text");
    let (status, body) = match request.body.strip_prefix("grant_type=client_credentials") {
        _ if state.is_down => ("503 Service Unavailable", json!({})),
        _ if request.path != "/token" => ("404 Not Found", json!({})),
        None => ("400 Bad Request", json!({"error": "unsupported_grant_type"})),
        // It repeats the secret, as a careless server would.
        Some(_) if sent != format!("app:{}", state.secret) => {
            ("401 Unauthorized", json!({"error": "invalid_client", "error_description": format!("unknown {sent}")}))
        }
        Some(scope) => {
            state.issued += 1;
            let audience = if scope == "&scope=api%3A%2F%2Fkafka%20read" { "kafka" } else { "another" };
            let token = sign(key, audience, state.life_seconds);
            ("200 OK", json!({"access_token": token, "token_type": "Bearer", "expires_in": state.life_seconds}))
        }
    };
    format!("HTTP/1.0 {status}\r\nContent-Type: application/json\r\n\r\n{body}")
}

/// Each token starts with `eyJ`.
fn sign(key: &PKey<Private>, audience: &str, life_seconds: u64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("the time").as_secs();
    let header = json!({"alg": "RS256", "kid": "one"});
    let claims = json!({"iss": NAME, "sub": "app", "aud": audience, "iat": now, "exp": now + life_seconds});
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signer = Signer::new(MessageDigest::sha256(), key).expect("a signer");
    let signature = signer.sign_oneshot_to_vec(signed.as_bytes()).expect("a signature");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}
