//! The greeting, TLS and the password.

use std::time::Duration;

use anabranch_client_tls::{Stream, connect_tcp};
use mysql_common::{
    auth::plugins::{AuthProc, ChallengeResponsePlugin, Context},
    collations::CollationId,
    constants::CapabilityFlags,
    io::ParseBuf,
    packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest},
    proto::MySerialize,
};

use crate::{Config, Error, Result, input::Input, packets::Packets};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_LOGIN_PACKET_BYTES: usize = 64 << 10;
const MAX_PACKET_BYTES: u32 = 1 << 30;
/// A switch of plugins, its challenge, a request for the password and the server's key are the longest exchange.
const MAX_ROUNDS: usize = 8;

/// `CLIENT_LOCAL_FILES` must never be among them, since it lets a server read the client's files.
const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_LONG_PASSWORD
    .union(CapabilityFlags::CLIENT_PROTOCOL_41)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    .union(CapabilityFlags::CLIENT_DEPRECATE_EOF);

/// Without TLS, the password is encrypted with an RSA key that the server sends. Nothing vouches for that key, but only
/// an `ssl-mode` that does not check the server's identity lets a connection go without TLS.
struct Credentials<'a> {
    password: &'a str,
    nonce: Vec<u8>,
    has_tls: bool,
}

impl Context for &Credentials<'_> {
    fn pass(&self) -> &[u8] {
        self.password.as_bytes()
    }

    fn is_ipc_transport(&self) -> bool {
        false
    }

    fn is_tls_transport(&self) -> bool {
        self.has_tls
    }

    fn scramble(&self) -> &[u8] {
        &self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

pub(crate) fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

/// Also returns the server's version.
pub(crate) async fn log_in(config: &Config) -> Result<(Packets, (u16, u16, u16))> {
    let mut packets = Packets::new(Stream::Plain(connect_tcp(&config.address).await?), PATIENCE);
    let no_mysql = || Error::unsuitable("does not speak MySQL's protocol", "check `hostname` and `port`");
    let refuse_long = |error: Error| if error.excessive_bytes().is_some() { no_mysql() } else { error };
    packets.advance(MAX_LOGIN_PACKET_BYTES).await.map_err(refuse_long)?;
    if packets.current().first() == Some(&0xff) {
        return Err(Error::of_packet(packets.current()));
    }
    let greeting: HandshakePacket<'_> = ParseBuf(packets.current()).parse(()).map_err(|_| no_mysql())?;
    let greeting = greeting.into_owned();
    let version = supported_version(&greeting)?;

    let has_tls = config.tls.is_wanted() && greeting.capabilities().contains(CapabilityFlags::CLIENT_SSL);
    let mut capabilities = CAPABILITIES;
    if has_tls {
        capabilities |= CapabilityFlags::CLIENT_SSL;
        let request = SslRequest::new(capabilities, MAX_PACKET_BYTES, CollationId::UTF8MB4_GENERAL_CI as u8);
        packets.send(&serialized(&request)).await?;
        packets = packets.start_tls(&config.tls).await?;
    } else if config.tls.is_required() {
        let hint = "turn TLS on in the server, or set `ssl-mode: disable` if the network is trusted";
        return Err(Error::unsuitable("does not offer TLS", hint));
    }

    let password = config.password.as_deref().unwrap_or_default();
    let mut credentials = Credentials { password, nonce: greeting.nonce(), has_tls };
    let name = greeting.auth_plugin().filter(|name| *name == AuthPlugin::MysqlNativePassword);
    let name = name.unwrap_or(AuthPlugin::CachingSha2Password);
    let mut plugin = plugin_named(name.as_bytes())?;
    let proof = answer(&mut plugin, &credentials, &credentials.nonce)?;
    let user = Some(config.user.as_bytes());
    let response =
        HandshakeResponse::new(proof, version, user, None::<&[u8]>, Some(name), capabilities, None, MAX_PACKET_BYTES);
    packets.send(&serialized(&response)).await?;

    for _ in 0..MAX_ROUNDS {
        packets.advance(MAX_LOGIN_PACKET_BYTES).await?;
        let reply = match packets.current() {
            [0, ..] => return Ok((packets, version)),
            [1, challenge @ ..] => answer(&mut plugin, &credentials, challenge)?,
            [0xfe, switch @ ..] => {
                let mut switch = Input(switch);
                plugin = plugin_named(switch.until_zero().unwrap_or(b"mysql_old_password"))?;
                credentials.nonce = switch.0.strip_suffix(&[0]).unwrap_or(switch.0).to_vec();
                answer(&mut plugin, &credentials, &credentials.nonce)?
            }
            error @ [0xff, ..] => return Err(Error::of_packet(error)),
            _ => break,
        };
        if let Some(reply) = reply {
            packets.send(&reply).await?;
        }
    }
    Err(Error::malformed("a step of the login"))
}

fn supported_version(greeting: &HandshakePacket<'_>) -> Result<(u16, u16, u16)> {
    let name = greeting.server_version_str();
    if name.contains("MariaDB") {
        let message = "is MariaDB, whose GTIDs and binlog differ from MySQL's and cannot be read";
        return Err(Error::unsuitable(message, "replicate it through Kafka, with Debezium, Canal or Maxwell"));
    }
    greeting.server_version_parsed().filter(|version| *version >= (8, 0, 1)).ok_or_else(|| {
        let message = format!("is MySQL {}, whose binlog does not name the columns", name.escape_debug());
        Error::unsuitable(message, "use MySQL 8.0 or later, or replicate through Kafka")
    })
}

/// Other plugins would give the password away, or need more than a password.
fn plugin_named(name: &[u8]) -> Result<AuthProc> {
    match name {
        b"caching_sha2_password" => Ok(AuthProc::CachingSha2Password(Default::default())),
        b"mysql_native_password" => Ok(AuthProc::MysqlNativePassword(Default::default())),
        b"sha256_password" => Ok(AuthProc::Sha256Password(Default::default())),
        other => Err(Error::unsuitable(
            format!("asks for a login by `{}`, which is not supported", other.escape_ascii()),
            "create the user with `IDENTIFIED WITH caching_sha2_password`",
        )),
    }
}

fn answer(plugin: &mut AuthProc, credentials: &Credentials<'_>, challenge: &[u8]) -> Result<Option<Vec<u8>>> {
    let response = plugin.run(credentials, challenge).map_err(|_| Error::malformed("a step of the login"))?;
    Ok(response.data().map(<[u8]>::to_vec))
}
