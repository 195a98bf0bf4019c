//! The `sasl.*` properties: who the job logs in as.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{Code, Problem};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    jaas::Entry,
    kerberos::KerberosOptions,
    keys::{JAAS, MECHANISM, Native, first_stated, unused},
    oauth::{OAuthOptions, Tokens},
};

const USER: &str = "properties.sasl.username";
const PASSWORD: &str = "properties.sasl.password";

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct SaslOptions {
    /// How the job logs in under `SASL_SSL` and `SASL_PLAINTEXT`. As in Java, it is `GSSAPI` unless set.
    #[serde(rename = "properties.sasl.mechanism")]
    mechanism: Option<Mechanism>,

    /// The login, as Java's clients take it: a `PlainLoginModule`, `ScramLoginModule`, `Krb5LoginModule` or
    /// `OAuthBearerLoginModule` with its options.
    #[serde(rename = "properties.sasl.jaas.config")]
    #[schemars(example = "${file:/run/secrets/kafka-jaas}")]
    jaas: Option<String>,

    /// In place of `sasl.jaas.config`, by librdkafka's name: the user for PLAIN and SCRAM.
    #[serde(rename = "properties.sasl.username")]
    user: Option<String>,

    /// That user's password.
    #[serde(rename = "properties.sasl.password")]
    #[schemars(example = "${env:KAFKA_PASSWORD}")]
    password: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
enum Mechanism {
    /// A user and a password, which only TLS hides.
    #[serde(rename = "PLAIN")]
    Plain,
    /// A user and a proof of the password.
    #[serde(rename = "SCRAM-SHA-256")]
    Scram256,
    /// The same with a longer hash.
    #[serde(rename = "SCRAM-SHA-512")]
    Scram512,
    /// Kerberos.
    #[serde(rename = "GSSAPI")]
    Gssapi,
    /// A token that the job gets for a client id and a secret.
    #[serde(rename = "OAUTHBEARER")]
    OAuthBearer,
}

impl Mechanism {
    const ALL: [Self; 5] = [Self::Plain, Self::Scram256, Self::Scram512, Self::Gssapi, Self::OAuthBearer];

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram256 => "SCRAM-SHA-256",
            Self::Scram512 => "SCRAM-SHA-512",
            Self::Gssapi => "GSSAPI",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

pub(super) enum Login {
    Password { mechanism: &'static str, user: String, password: String },
    Kerberos(anabranch_client_kafka_gssapi::Login),
    OAuth(Arc<Tokens>),
}

impl SaslOptions {
    /// Takes `sasl.mechanisms`, which is librdkafka's name.
    pub(super) fn with_alias(mut self, others: &mut BTreeMap<String, String>, problems: &mut Vec<Problem>) -> Self {
        const ALIAS: &str = "properties.sasl.mechanisms";
        let Some(name) = others.remove("sasl.mechanisms") else { return self };
        let named = Mechanism::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name.trim()));
        if self.mechanism.is_some() {
            problems.push(Problem::error(ALIAS, format!("cannot be set together with `{MECHANISM}`")));
        } else if named.is_none() {
            let names = Mechanism::ALL.map(Mechanism::name).join(", ");
            problems.push(Problem::error(ALIAS, format!("must be one of {names}")));
        }
        self.mechanism = self.mechanism.or(named).or(Some(Mechanism::Plain));
        self
    }

    pub(super) fn is_oauth(&self) -> bool {
        self.mechanism == Some(Mechanism::OAuthBearer)
    }

    pub(super) fn first_stated(&self) -> Option<&'static str> {
        first_stated([(JAAS, self.jaas.is_some()), (USER, self.user.is_some()), (MECHANISM, self.mechanism.is_some())])
    }

    pub(super) fn check(
        self,
        kerberos: KerberosOptions,
        oauth: OAuthOptions,
        problems: &mut Vec<Problem>,
    ) -> Result<Login, Problem> {
        let entry = self.jaas.as_deref().map(Entry::parse).transpose().map_err(|cause| Problem::error(JAAS, cause))?;
        let password_key = first_stated([(USER, self.user.is_some()), (PASSWORD, self.password.is_some())]);
        if let Some(mechanism) = self.mechanism.filter(|mechanism| *mechanism != Mechanism::Gssapi) {
            problems.extend(kerberos.first_stated().map(|key| unused(key, MECHANISM, "GSSAPI")));
            return match (mechanism, password_key) {
                (Mechanism::OAuthBearer, Some(key)) => Err(Problem::error(key, "is only for PLAIN and SCRAM")),
                (Mechanism::OAuthBearer, None) => oauth.check(entry.as_ref(), problems).map(Arc::new).map(Login::OAuth),
                _ => self.password_login(mechanism.name(), entry),
            };
        }
        if let Some(key) = password_key {
            return Err(Problem::error(key, format!("needs a `{MECHANISM}` other than GSSAPI, the default")));
        }
        kerberos.check(entry.as_ref(), problems).map(Login::Kerberos)
    }

    fn password_login(self, mechanism: &'static str, entry: Option<Entry>) -> Result<Login, Problem> {
        let (user, password) = match (entry, self.user, self.password) {
            (None, Some(user), Some(password)) => (user, password),
            (None, ..) => {
                let message = format!("needs `{JAAS}`, or `{USER}` and `{PASSWORD}`");
                return Err(Problem::error(MECHANISM, message).with_code(Code::MissingKey));
            }
            (Some(entry), None, None) => {
                if !["PlainLoginModule", "ScramLoginModule"].contains(&entry.module.as_str()) {
                    let message = format!("this `{MECHANISM}` needs a PlainLoginModule or a ScramLoginModule");
                    return Err(Problem::error(JAAS, message));
                }
                if entry.is_on("tokenauth") {
                    return Err(Problem::error(JAAS, "delegation tokens are not supported"));
                }
                let stated = entry.option("username").zip(entry.option("password"));
                let (user, password) = stated.ok_or_else(|| Problem::error(JAAS, "needs `username` and `password`"))?;
                (user.to_owned(), password.to_owned())
            }
            (Some(_), user, _) => {
                let key = if user.is_some() { USER } else { PASSWORD };
                return Err(Problem::error(key, format!("cannot be set together with `{JAAS}`")));
            }
        };
        Ok(Login::Password { mechanism, user, password })
    }
}

impl Login {
    pub(super) fn native(&self) -> Native {
        match self {
            Self::Password { mechanism, user, password } => vec![
                ("sasl.mechanism", (*mechanism).to_owned()),
                ("sasl.username", user.clone()),
                ("sasl.password", password.clone()),
            ],
            Self::OAuth(_) => vec![("sasl.mechanism", "OAUTHBEARER".to_owned())],
            Self::Kerberos(login) => {
                vec![("sasl.mechanism", "GSSAPI".to_owned()), ("sasl.kerberos.service.name", login.register())]
            }
        }
    }
}
