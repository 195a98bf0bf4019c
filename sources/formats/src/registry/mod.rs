//! A client for Confluent's schema registry API. Every call blocks, and every wait has a bound.

mod framing;
mod options;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use anabranch_api::{Error, Result, lock};
use anabranch_client_http::{self as http, Failure};
use reqwest::{Client, StatusCode, Url, header::ACCEPT};
use serde::Deserialize;
use tokio::runtime::Handle;

pub(crate) use self::framing::{schema_id, unframe};
pub use self::options::{AvroOptions, DebeziumAvroOptions, DebeziumProtobufOptions, ProtobufOptions};
use crate::{
    avro,
    fault::{Fault, Kind},
    protobuf,
};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_REFERENCES: usize = 256;
const CACHED_SCHEMAS: usize = 4096;
/// The registry's code for a schema that it does not have. A plain 404 means a wrong URL.
const SCHEMA_NOT_FOUND: u32 = 40403;

enum Credentials {
    /// The URL holds the credentials, if there are any.
    InUrl,
    Basic {
        user: String,
        password: String,
    },
    Bearer(String),
}

/// A schema registry, with a cache of its schemas. It is not `Debug`, since it holds secrets.
pub struct Registry {
    urls: Vec<Url>,
    credentials: Credentials,
    client: OnceLock<Result<Client>>,
    /// By the bytes that name a schema in a message.
    schemas: Mutex<BTreeMap<Vec<u8>, Schema>>,
    /// The id that an outage has left unanswered.
    unanswered: Mutex<Option<Vec<u8>>>,
}

#[derive(Clone)]
enum Schema {
    Avro(Arc<avro::Schema>),
    Protobuf(Arc<protobuf::Schema>),
}

/// The texts that a schema refers to, each with the name that it goes by. A text comes after all that it refers to.
type References = Vec<(String, String)>;

#[derive(Deserialize)]
struct Registered {
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Reference {
    #[serde(default)]
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Schema {
    /// `kind` is the registry's word for it.
    fn parse(kind: &str, text: &str, references: References) -> Result<Self, String> {
        let schema = match kind {
            "AVRO" => {
                let texts = references.into_iter().map(|(_, text)| text).chain([text.to_owned()]);
                avro::Schema::parse(&Vec::from_iter(texts)).map(Arc::new).map(Self::Avro)
            }
            "PROTOBUF" => protobuf::Schema::parse(text, &references).map(Arc::new).map(Self::Protobuf),
            other => return Err(format!("is {other:?}, and neither Avro nor Protobuf")),
        };
        schema.map_err(|cause| format!("is not valid: {cause}"))
    }
}

impl Registry {
    fn new(urls: Vec<Url>, credentials: Credentials) -> Self {
        Self { urls, credentials, client: OnceLock::new(), schemas: Mutex::default(), unanswered: Mutex::default() }
    }

    /// A registry that asks no server, and has one schema under the id 1. For tests of the decoder.
    #[doc(hidden)]
    pub fn holding(kind: &str, schema: &str) -> Result<Self, String> {
        let schemas = [(vec![0, 0, 0, 0, 1], Schema::parse(kind, schema, References::new())?)];
        Ok(Self { schemas: Mutex::new(schemas.into()), ..Self::new(Vec::new(), Credentials::InUrl) })
    }

    /// Checks each URL and the credentials. An account may be limited to reading schemas by their ids, so it asks for one.
    pub fn probe(&self) -> Result<()> {
        let path = ["schemas", "ids", &i32::MAX.to_string()];
        self.urls.iter().try_for_each(|url| Handle::current().block_on(self.ask(url, &path)).map(drop))
    }

    /// Repeats the request that last failed in an outage, if there is one, and fails if that still does.
    pub fn recover(&self) -> Result<()> {
        let unanswered = lock(&self.unanswered).take();
        match unanswered.map(|id| self.schema(&id)).transpose().as_ref().map_err(Fault::kind) {
            Err(Kind::Outside(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(crate) fn avro(&self, id: &[u8]) -> Result<Arc<avro::Schema>, Fault> {
        match self.schema(id)? {
            Schema::Avro(schema) => Ok(schema),
            Schema::Protobuf(_) => Err(Fault::new("its schema is Protobuf, and not Avro")
                .with_hint("set `format` to `protobuf-confluent` or `debezium-protobuf-confluent`")),
        }
    }

    pub(crate) fn protobuf(&self, id: &[u8]) -> Result<Arc<protobuf::Schema>, Fault> {
        match self.schema(id)? {
            Schema::Protobuf(schema) => Ok(schema),
            Schema::Avro(_) => Err(Fault::new("its schema is Avro, and not Protobuf")
                .with_hint("set `format` to `avro-confluent` or `debezium-avro-confluent`")),
        }
    }

    /// `id` is a 0 and a big-endian number, or a 1 and a GUID.
    fn schema(&self, id: &[u8]) -> Result<Schema, Fault> {
        self.look_up(id).inspect_err(|fault| {
            if let Kind::Outside(_) = fault.kind() {
                *lock(&self.unanswered) = Some(id.to_vec());
            }
        })
    }

    fn look_up(&self, id: &[u8]) -> Result<Schema, Fault> {
        let schemas = || lock(&self.schemas);
        if let Some(schema) = schemas().get(id) {
            return Ok(schema.clone());
        }
        let (kind, name) = match *id {
            [0, a, b, c, d] => ("ids", i32::from_be_bytes([a, b, c, d]).to_string()),
            _ => ("guids", uuid::Uuid::from_slice(&id[1..]).unwrap_or_default().to_string()),
        };
        let registered = self.get(&["schemas", kind, &name])?;
        let registered = registered.ok_or_else(|| Fault::new(format!("the schema registry has no schema {name}")))?;
        let mut references = References::new();
        self.gather(&registered, &mut BTreeSet::new(), &mut references)?;
        let schema = Schema::parse(registered.kind.as_deref().unwrap_or("AVRO"), &registered.schema, references);
        let schema = schema.map_err(|cause| Fault::new(format!("its schema {name} {cause}")))?;
        let mut schemas = schemas();
        if schemas.len() >= CACHED_SCHEMAS {
            schemas.pop_first();
        }
        schemas.insert(id.to_vec(), schema.clone());
        Ok(schema)
    }

    /// Adds all that a schema refers to.
    fn gather(&self, schema: &Registered, seen: &mut BTreeSet<Reference>, texts: &mut References) -> Result<(), Fault> {
        for reference in schema.references.iter().flatten() {
            if seen.len() >= MAX_REFERENCES {
                return Err(Fault::new(format!("its schema refers to more than {MAX_REFERENCES} others")));
            }
            if seen.insert(reference.clone()) {
                let Reference { name, subject, version } = reference;
                let found = self.get(&["subjects", subject, "versions", &version.to_string()])?;
                let missing = || Error::failed(format!("the schema registry has no version {version} of {subject:?}"));
                let found = found.ok_or_else(missing)?;
                self.gather(&found, seen, texts)?;
                texts.push((name.clone(), found.schema));
            }
        }
        Ok(())
    }

    /// `None` if the registry says that it has no such schema.
    fn get(&self, path: &[&str]) -> Result<Option<Registered>> {
        let mut outcome = Ok(None);
        for url in &self.urls {
            outcome = Handle::current().block_on(self.ask(url, path));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn ask(&self, base: &Url, path: &[&str]) -> Result<Option<Registered>> {
        let registry = format!("the schema registry at {}{}", base.origin().ascii_serialization(), base.path());
        let mut url = base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        // A schema may have been deleted softly since a message used it.
        if path[0] == "subjects" {
            url.query_pairs_mut().append_pair("deleted", "true");
        }
        let request =
            self.client()?.get(url).header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        let request = match &self.credentials {
            Credentials::InUrl => request,
            Credentials::Basic { user, password } => request.basic_auth(user, Some(password)),
            Credentials::Bearer(token) => request.bearer_auth(token.trim()),
        };
        let unreachable = |cause| Error::unavailable(format!("cannot reach {registry}: {cause}"));
        let (status, body) = http::send(request, MAX_ANSWER_BYTES).await.map_err(|failure| match failure {
            Failure::Unreachable(cause) => unreachable(cause),
            Failure::Untrusted(cause) => {
                unreachable(cause).with_hint("for a private authority, name its PEM file in the variable SSL_CERT_FILE")
            }
            Failure::TooLarge => Error::failed(format!("{registry} sends more than {} MB", MAX_ANSWER_BYTES >> 20)),
        })?;
        let request = path.join("/");
        let code = serde_json::from_slice(&body).ok().map(|Refusal { error_code }| error_code);
        match status {
            StatusCode::OK => serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| Error::unavailable(format!("{registry} answers {request} with no schema"))),
            StatusCode::NOT_FOUND if code == Some(SCHEMA_NOT_FOUND) => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(Error::failed(format!("{registry} refuses the job: {status}"))
                    .with_hint("check the format's `basic-auth.user-info` or `bearer-auth.token`"))
            }
            _ if http::is_transient(status) => Err(Error::unavailable(format!("{registry} answers {status}"))),
            _ => Err(Error::failed(format!("{registry} answers {request} with {status}"))
                .with_hint("check the format's `url`, and its path")),
        }
    }

    fn client(&self) -> Result<&Client> {
        let client = self.client.get_or_init(|| {
            let uses_tls = self.urls.iter().any(|url| url.scheme() == "https");
            http::builder(TIMEOUT, uses_tls)
                .build()
                .map_err(|cause| Error::failed(format!("cannot start the schema registry's client: {cause}")))
        });
        client.as_ref().map_err(Error::clone)
    }
}
