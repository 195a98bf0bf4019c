//! From a TCP connection to a session that is ready for queries.

use std::time::Duration;

use anabranch_client_tls::{Stream, connect_tcp};
use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256},
    },
    message::frontend,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    Config, Error, Result,
    cursor::Cursor,
    quote_identifier,
    wire::{self, Reader, Writer},
};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Another protocol's bytes mostly read as a far larger length.
const MAX_LOGIN_MESSAGE_BYTES: usize = 64 << 10;
const CHECK_ADDRESS: &str = "check `hostname` and `port`";

// The requests of an `Authentication` message.
const OK: u32 = 0;
const CLEAR_TEXT: u32 = 3;
const MD5: u32 = 5;
const GSSAPI: u32 = 7;
const SSPI: u32 = 9;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

/// Returns the two directions of a new session, and the server's major version.
pub(crate) async fn log_in(config: &Config, is_for_replication: bool) -> Result<(Reader, Writer, u32)> {
    let server = &config.address;
    let tcp = connect_tcp(server).await.map_err(|cause| {
        Error::transient(format!("cannot connect to PostgreSQL at {server}: {cause}")).with_hint(CHECK_ADDRESS)
    })?;
    let steps = async {
        let mut login = Login::new(config, is_for_replication, secure(config, tcp).await?);
        login.start().await?;
        login.authenticate().await?;
        login.finish().await
    };
    timeout(LOGIN_TIMEOUT, steps).await.unwrap_or_else(|_| {
        let message = format!("PostgreSQL at {server} did not finish the login in {} s", LOGIN_TIMEOUT.as_secs());
        Err(Error::transient(message).with_hint(CHECK_ADDRESS))
    })
}

async fn secure(config: &Config, mut tcp: TcpStream) -> Result<Stream> {
    let server = &config.address;
    if !config.tls.is_wanted() {
        return Ok(Stream::Plain(tcp));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    tcp.write_all(&request).await.map_err(|cause| Error::lost(server, &cause))?;
    // Only one byte is read, so whatever was slipped in behind it fails the handshake.
    match tcp.read_u8().await.map_err(|cause| Error::lost(server, &cause))? {
        b'S' => config.tls.connect(tcp).await.map_err(|cause| match anabranch_client_tls::hint(&cause) {
            Some(hint) => Error::lasting(format!("cannot connect to PostgreSQL at {server}: {cause}")).with_hint(hint),
            None => Error::lost(server, &cause),
        }),
        b'N' if config.tls.is_required() => Err(Error::lasting(format!("PostgreSQL at {server} does not offer TLS"))
            .with_hint("turn on `ssl` in the server, or set `ssl-mode: disable` if you trust the network")),
        b'N' => Ok(Stream::Plain(tcp)),
        // Anybody could have written the error's text, so it is not shown.
        b'E' => Err(Error::transient(format!("PostgreSQL at {server} could not start a session"))),
        _ => Err(not_postgres(config)),
    }
}

fn not_postgres(config: &Config) -> Error {
    Error::lasting(format!("the server at {} is not PostgreSQL", config.address)).with_hint(CHECK_ADDRESS)
}

struct Login<'a> {
    config: &'a Config,
    is_for_replication: bool,
    is_encrypted: bool,
    keeps_secrets: bool,
    channel_binding: Option<Vec<u8>>,
    reader: Reader,
    writer: Writer,
}

impl<'a> Login<'a> {
    fn new(config: &'a Config, is_for_replication: bool, stream: Stream) -> Self {
        let is_encrypted = stream.is_encrypted();
        let keeps_secrets = config.tls.keeps_secrets(&stream);
        let channel_binding = stream.channel_binding();
        let (reader, writer) = wire::split(stream, &config.address, MAX_LOGIN_MESSAGE_BYTES);
        Self { config, is_for_replication, is_encrypted, keeps_secrets, channel_binding, reader, writer }
    }

    async fn start(&mut self) -> Result<()> {
        let config = self.config;
        let mut parameters = vec![
            ("user", config.user.as_str()),
            ("database", &config.database),
            ("application_name", &config.application_name),
            ("client_encoding", "UTF8"),
        ];
        parameters.extend(self.is_for_replication.then_some(("replication", "database")));
        parameters.extend(config.settings.iter().copied());
        self.writer.send(|out| frontend::startup_message(parameters, out)).await
    }

    async fn authenticate(&mut self) -> Result<()> {
        let server = &self.config.address;
        match self.request().await? {
            (OK, _) => return Ok(()),
            (SASL, mechanisms) => self.scram(&mechanisms).await?,
            (MD5, salt) => {
                let salt = Cursor(&salt).array().ok_or_else(|| Error::unexpected(server, b'R'))?;
                let hash = md5_hash(self.config.user.as_bytes(), self.password()?, salt);
                self.writer.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
            }
            (CLEAR_TEXT, _) if self.keeps_secrets => {
                let password = self.password()?;
                self.writer.send(|out| frontend::password_message(password, out)).await?;
            }
            (CLEAR_TEXT, _) => {
                let message =
                    format!("PostgreSQL at {server} asks for the password in clear text on an unchecked connection");
                let hint = "set `ssl-mode: verify-full`, or use `scram-sha-256` in the server's pg_hba.conf";
                return Err(Error::lasting(message).with_hint(hint));
            }
            (GSSAPI | SSPI, _) => return Err(self.unsupported("Kerberos")),
            _ => return Err(not_postgres(self.config)),
        }
        self.expect(OK).await.map(drop)
    }

    async fn scram(&mut self, mechanisms: &[u8]) -> Result<()> {
        let offers = |name: &str| mechanisms.split(|&byte| byte == 0).any(|offered| offered == name.as_bytes());
        let (mechanism, binding) = match self.channel_binding.take() {
            Some(hash) if offers(SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
            }
            // This tells the server that we could have bound, so it notices if its offer was removed on the way.
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        if !offers(mechanism) {
            return Err(self.unsupported("a SASL mechanism other than SCRAM-SHA-256"));
        }
        let server = &self.config.address;
        let unproven = |cause| Error::lasting(format!("PostgreSQL at {server} failed the SCRAM exchange: {cause}"));
        let mut scram = ScramSha256::new(self.password()?, binding);
        self.writer.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out)).await?;
        scram.update(&self.expect(SASL_CONTINUE).await?).map_err(unproven)?;
        self.writer.send(|out| frontend::sasl_response(scram.message(), out)).await?;
        scram.finish(&self.expect(SASL_FINAL).await?).map_err(unproven)
    }

    async fn finish(mut self) -> Result<(Reader, Writer, u32)> {
        let mut version = None;
        loop {
            let message = self.reader.next().await?;
            match message.tag {
                b'S' => version = version.or_else(|| major_version(&message.body)),
                b'K' | b'N' => {}
                b'Z' => break,
                b'E' => return Err(self.refusal(&message.body)),
                tag => return Err(Error::unexpected(&self.config.address, tag)),
            }
        }
        let version = version.ok_or_else(|| not_postgres(self.config))?;
        self.reader.max_message_bytes = self.config.max_message_bytes;
        self.writer.is_in_session = true;
        Ok((self.reader, self.writer, version))
    }

    /// Reads an `Authentication` message.
    async fn request(&mut self) -> Result<(u32, Bytes)> {
        loop {
            let mut message = match self.reader.next().await {
                Err(error) if !error.is_transient() => return Err(not_postgres(self.config)),
                outcome => outcome?,
            };
            match message.tag {
                b'R' if message.body.len() >= 4 => return Ok((message.body.get_u32(), message.body)),
                b'E' => return Err(self.refusal(&message.body)),
                b'N' => {}
                _ => return Err(not_postgres(self.config)),
            }
        }
    }

    async fn expect(&mut self, expected: u32) -> Result<Bytes> {
        let (request, data) = self.request().await?;
        (request == expected).then_some(data).ok_or_else(|| Error::unexpected(&self.config.address, b'R'))
    }

    fn password(&self) -> Result<&'a [u8]> {
        let Config { address, user, password, .. } = self.config;
        password.as_deref().map(str::as_bytes).ok_or_else(|| {
            Error::lasting(format!("PostgreSQL at {address} asks for the password of `{user}`"))
                .with_hint("set `password`")
        })
    }

    fn unsupported(&self, method: &str) -> Error {
        Error::lasting(format!("PostgreSQL at {} asks for {method}, which is not supported", self.config.address))
            .with_hint("use `scram-sha-256` or `cert` for this user in the server's pg_hba.conf")
    }

    fn refusal(&self, body: &[u8]) -> Error {
        let error = Error::from_server(&self.config.address, body);
        let user = quote_identifier(&self.config.user);
        let database = quote_identifier(&self.config.database);
        // The server's messages are translated, but these names in them are not.
        let mentions = |name| error.to_string().contains(name);
        let hint = match error.code() {
            Some("28000") if mentions("pg_hba.conf") => {
                let kind = if self.is_encrypted { "hostssl" } else { "host" };
                let other_way = if self.is_encrypted { "" } else { ", or set `ssl-mode` if the server takes only TLS" };
                format!("add `{kind} {database} {user} ADDRESS scram-sha-256` to pg_hba.conf and reload it{other_way}")
            }
            Some("28000") => "check `username`, and `ssl-cert` if the server asks for a certificate".into(),
            Some("28P01") => "check `username` and `password`".into(),
            Some("3D000") => "check `database-name`".into(),
            Some("42501") if mentions("CONNECT") => format!("GRANT CONNECT ON DATABASE {database} TO {user};"),
            Some("42501") if self.is_for_replication => format!("ALTER ROLE {user} REPLICATION;"),
            _ => return error,
        };
        error.with_hint(hint)
    }
}

/// Reads a `ParameterStatus`, whose value may be `15.4 (Debian 15.4-1)` or `18beta1`.
fn major_version(body: &[u8]) -> Option<u32> {
    let value = Cursor(body.strip_prefix(b"server_version\0")?).string()?;
    value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
