//! The `ssl.*` properties: whom the job trusts, and which certificate it shows.

use anabranch_api::{Code, Error, FilePath, Problem, Result};
use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    contents::{Contents, Fault},
    keys::{Native, first_stated, ignored},
    store,
};

const TRUST_STORE: &str = "properties.ssl.truststore.location";
const TRUST_STORE_PASSWORD: &str = "properties.ssl.truststore.password";
const TRUSTED: &str = "properties.ssl.truststore.certificates";
const CA_FILE: &str = "properties.ssl.ca.location";
const KEY_STORE: &str = "properties.ssl.keystore.location";
const KEY_STORE_PASSWORD: &str = "properties.ssl.keystore.password";
const KEY: &str = "properties.ssl.keystore.key";
const CHAIN: &str = "properties.ssl.keystore.certificate.chain";
const KEY_FILE: &str = "properties.ssl.key.location";
const CHAIN_FILE: &str = "properties.ssl.certificate.location";
const KEY_PASSWORD: &str = "properties.ssl.key.password";
const HOST_CHECK: &str = "properties.ssl.endpoint.identification.algorithm";

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct TlsOptions {
    /// The authorities that sign the brokers' certificates: a JKS, PKCS#12 or PEM file. By default the system's are
    /// trusted, or those in `SSL_CERT_FILE`.
    #[serde(rename = "properties.ssl.truststore.location")]
    #[schemars(example = "/etc/kafka/truststore.jks")]
    trust_store: Option<FilePath>,

    /// The trust store's password. PKCS#12 needs it.
    #[serde(rename = "properties.ssl.truststore.password")]
    trust_store_password: Option<String>,

    /// In place of a trust store: the authorities' certificates as PEM text.
    #[serde(rename = "properties.ssl.truststore.certificates")]
    trusted: Option<String>,

    /// In place of a trust store, by librdkafka's name: a PEM file, or a folder of them that OpenSSL has hashed.
    #[serde(rename = "properties.ssl.ca.location")]
    ca_file: Option<FilePath>,

    /// The job's private key and its certificates, for mutual TLS: a JKS, PKCS#12 or PEM file.
    #[serde(rename = "properties.ssl.keystore.location")]
    #[schemars(example = "/etc/kafka/client.p12")]
    key_store: Option<FilePath>,

    /// The key store's password.
    #[serde(rename = "properties.ssl.keystore.password")]
    key_store_password: Option<String>,

    /// In place of a key store: the private key as PEM text.
    #[serde(rename = "properties.ssl.keystore.key")]
    key: Option<String>,

    /// That key's certificate and its issuers, as PEM text.
    #[serde(rename = "properties.ssl.keystore.certificate.chain")]
    chain: Option<String>,

    /// In place of a key store, by librdkafka's name: a PEM file with the private key.
    #[serde(rename = "properties.ssl.key.location")]
    key_file: Option<FilePath>,

    /// A PEM file with that key's certificate and its issuers.
    #[serde(rename = "properties.ssl.certificate.location")]
    chain_file: Option<FilePath>,

    /// The password of a key in JKS or PEM. By default it is the key store's.
    #[serde(rename = "properties.ssl.key.password")]
    key_password: Option<String>,

    /// With `https`, a broker's certificate must name its host. An empty text or `none` turns that check off.
    #[serde(rename = "properties.ssl.endpoint.identification.algorithm")]
    #[schemars(extend("default" = "https"))]
    host_check: Option<String>,
}

impl TlsOptions {
    fn trust_keys(&self) -> [(&'static str, bool); 3] {
        [
            (TRUST_STORE, self.trust_store.is_some()),
            (TRUSTED, self.trusted.is_some()),
            (CA_FILE, self.ca_file.is_some()),
        ]
    }

    fn identity_keys(&self) -> [(&'static str, bool); 3] {
        [(KEY_STORE, self.key_store.is_some()), (KEY, self.key.is_some()), (KEY_FILE, self.key_file.is_some())]
    }

    pub(super) fn first_stated(&self) -> Option<&'static str> {
        first_stated(self.trust_keys()).or(first_stated(self.identity_keys()))
    }

    /// `None` for a value that means neither.
    fn checks_host(&self) -> Option<bool> {
        match self.host_check.as_deref().unwrap_or("https").trim().to_lowercase().as_str() {
            "https" => Some(true),
            "" | "none" => Some(false),
            _ => None,
        }
    }

    pub(super) fn check(&self, problems: &mut Vec<Problem>) {
        for keys in [self.trust_keys(), self.identity_keys()] {
            let mut stated = keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key));
            if let Some((first, second)) = stated.next().zip(stated.next()) {
                problems.push(Problem::error(second, format!("cannot be set together with `{first}`")));
            }
        }
        for (key, is_set, needed, has_it) in [
            (KEY, self.key.is_some(), CHAIN, self.chain.is_some()),
            (CHAIN, self.chain.is_some(), KEY, self.key.is_some()),
            (KEY_FILE, self.key_file.is_some(), CHAIN_FILE, self.chain_file.is_some()),
            (CHAIN_FILE, self.chain_file.is_some(), KEY_FILE, self.key_file.is_some()),
            (KEY_STORE_PASSWORD, self.key_store_password.is_some(), KEY_STORE, self.key_store.is_some()),
            (TRUST_STORE_PASSWORD, self.trust_store_password.is_some(), TRUST_STORE, self.trust_store.is_some()),
        ] {
            if is_set && !has_it {
                problems.push(Problem::error(key, format!("needs `{needed}`")).with_code(Code::MissingKey));
            }
        }
        if self.checks_host().is_none() {
            problems.push(Problem::error(HOST_CHECK, "must be `https`, or empty to accept any host name"));
        }
    }

    /// Reads the stores. `config` has the properties that went to librdkafka as they are.
    pub(super) fn load(&self, config: &ClientConfig) -> Result<Native> {
        let host_check = if self.checks_host() == Some(false) { "none" } else { "https" };
        let mut native = vec![("ssl.endpoint.identification.algorithm", host_check.to_owned())];
        native.extend(self.load_trust(config)?);
        if let Some([key, chain]) = self.load_identity()? {
            native.extend([("ssl.key.pem", key), ("ssl.certificate.pem", chain)]);
        }
        native.extend(self.key_password.clone().map(|password| ("ssl.key.password", password)));
        Ok(native)
    }

    fn load_trust(&self, config: &ClientConfig) -> Result<Option<(&'static str, String)>> {
        let input = match (&self.trust_store, &self.trusted, &self.ca_file) {
            (Some(path), ..) => Input::File(TRUST_STORE, path),
            (_, Some(text), _) => Input::Text(TRUSTED, text),
            (.., Some(FilePath(path))) if path.is_dir() => {
                return Ok(Some(("ssl.ca.location", path.to_string_lossy().into_owned())));
            }
            (.., Some(path)) => Input::File(CA_FILE, path),
            _ if config.get("ssl.ca.pem").is_some() => return Ok(None),
            _ => {
                // An OpenSSL that is linked statically does not know where this system keeps them.
                let system = openssl_probe::probe();
                let path = system.cert_file.or(system.cert_dir.into_iter().next());
                return Ok(path.map(|path| ("ssl.ca.location", path.to_string_lossy().into_owned())));
            }
        };
        Ok(Some(("ssl.ca.pem", input.authorities(self.trust_store_password.as_deref(), TRUST_STORE_PASSWORD)?)))
    }

    fn load_identity(&self) -> Result<Option<[String; 2]>> {
        let (key, chain) = match (&self.key_store, &self.key, &self.key_file) {
            (Some(path), ..) => (Input::File(KEY_STORE, path), None),
            (_, Some(text), _) => (Input::Text(KEY, text), self.chain.as_deref().map(|text| Input::Text(CHAIN, text))),
            (.., Some(path)) => {
                (Input::File(KEY_FILE, path), self.chain_file.as_ref().map(|path| Input::File(CHAIN_FILE, path)))
            }
            _ => return Ok(None),
        };
        let password = self.key_store_password.as_deref();
        let key_password = self.key_password.as_deref().or(password).unwrap_or_default();
        let mut contents =
            key.read(password, Some(key_password)).map_err(|fault| key.error(fault, KEY_STORE_PASSWORD))?;
        if let Some(chain) = chain {
            let issued = chain.read(None, None).map_err(|fault| chain.error(fault, KEY_STORE_PASSWORD))?;
            contents.certificates = issued.certificates;
        }
        contents.identity_as_pem().map(Some).map_err(|fault| key.error(fault, KEY_STORE_PASSWORD))
    }
}

/// A store, with the key that names it.
pub(super) enum Input<'a> {
    File(&'static str, &'a FilePath),
    Text(&'static str, &'a str),
}

impl Input<'_> {
    /// The certificates of a trust store, as PEM text. `password_key` is where the user gives its password.
    pub(super) fn authorities(&self, password: Option<&str>, password_key: &str) -> Result<String> {
        let pem = self.read(password, None).and_then(|contents| contents.certificates_as_pem());
        pem.map_err(|fault| self.error(fault, password_key))
    }

    fn read(&self, password: Option<&str>, key_password: Option<&str>) -> Result<Contents, Fault> {
        match self {
            Self::File(_, path) => store::parse(&store::read_file(&path.0)?, password, key_password),
            Self::Text(_, text) => store::parse(text.as_bytes(), password, key_password),
        }
    }

    fn error(&self, fault: Fault, password_key: &str) -> Error {
        let cause = match fault {
            Fault::StorePassword => format!("`{password_key}` is wrong or missing"),
            Fault::KeyPassword => format!("`{KEY_PASSWORD}` is wrong or missing"),
            Fault::Damaged => "it is damaged".to_owned(),
            Fault::UnknownFormat => "it is not JKS, PKCS#12 or PEM".to_owned(),
            Fault::Other(cause) => cause,
        };
        Error::failed(match self {
            Self::File(key, path) => format!("cannot use {} as `{key}`: {cause}", path.0.display()),
            Self::Text(key, _) => format!("cannot use `{key}`: {cause}"),
        })
    }
}

/// Rewrites a value for librdkafka. With a problem, the property is not passed on.
pub(super) fn check_other(name: &str, value: &mut String) -> Result<(), Problem> {
    let key = format!("properties.{name}");
    let has = |wanted: &[&str]| value.split(',').any(|item| wanted.contains(&item.trim().to_uppercase().as_str()));
    match name {
        "ssl.truststore.type" | "ssl.keystore.type" if has(&["JKS", "PKCS12", "PEM"]) => {
            Err(ignored(&key, "a store's content tells its type"))
        }
        "ssl.truststore.type" | "ssl.keystore.type" => {
            Err(Problem::error(&key, "must be JKS, PKCS12 or PEM; `keytool -importkeystore` converts others"))
        }
        // Java's `ssl.protocol` is only the newest version to offer.
        "ssl.protocol" | "ssl.enabled.protocols" if name == "ssl.protocol" || has(&["TLSV1.2"]) => {
            Err(ignored(&key, "the job offers TLS 1.2 and 1.3"))
        }
        "ssl.enabled.protocols" => {
            Err(Problem::error(&key, "must include TLSv1.2: the job offers 1.2 and 1.3, and the broker chooses"))
        }
        "ssl.provider"
        | "ssl.keymanager.algorithm"
        | "ssl.trustmanager.algorithm"
        | "ssl.secure.random.implementation" => Err(ignored(&key, "it chooses a part of Java's TLS")),
        "ssl.cipher.suites" if value.trim_start().starts_with("TLS_") => {
            *value = openssl_suites(value).map_err(|message| Problem::error(&key, message))?;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// OpenSSL's names for Java's. The client has no setting for the suites of TLS 1.3.
fn openssl_suites(java_names: &str) -> Result<String, String> {
    let mut suites = Vec::new();
    for name in java_names.split(',').map(str::trim) {
        match if name.contains('\0') { "(NONE)" } else { openssl::ssl::cipher_name(name) } {
            "(NONE)" => return Err(format!("OpenSSL has no suite `{name}`")),
            suite if name.contains("_WITH_") => suites.push(suite),
            _ => {}
        }
    }
    if suites.is_empty() {
        return Err("must include a suite of TLS 1.2, since it limits only those".into());
    }
    Ok(suites.join(":"))
}
