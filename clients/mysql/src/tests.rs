//! What a real MySQL server cannot be made to send.

use anabranch_client_common::Address;
use anabranch_client_tls::Tls;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    task::JoinHandle,
};

use crate::{Config, Connection};

const OK: &[u8] = &[0, 0, 0, 2, 0, 0, 0];

fn greeting(version: &str) -> Vec<u8> {
    // The connection's id, the nonce in two parts, and all capabilities.
    let fixed =
        [&[1, 0, 0, 0][..], b"12345678\0", &[0xff, 0xf7, 255, 2, 0, 0xff, 0xff, 21], &[0; 10], b"123456789012\0"];
    [&[10], version.as_bytes(), &[0], &fixed.concat(), b"caching_sha2_password\0"].concat()
}

/// A server that sends these packets whatever it is asked. Its task returns all that it has received.
async fn server(packets: &[&[u8]]) -> (Config, JoinHandle<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = Address { host: "127.0.0.1".into(), port: listener.local_addr().unwrap().port() };
    let frames = Vec::from_iter(packets.iter().map(|packet| [&(packet.len() as u32).to_le_bytes(), *packet].concat()));
    let task = tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.write_all(&frames.concat()).await.unwrap();
        let mut received = Vec::new();
        stream.read_to_end(&mut received).await.unwrap();
        received
    });
    let password = Some("the password".into());
    (Config { address, user: "reader".into(), password, tls: Tls::default(), max_packet_bytes: 1 << 20 }, task)
}

#[tokio::test]
async fn a_request_for_a_local_file_gets_no_answer() {
    const CLIENT_LOCAL_FILES: u8 = 0x80;
    let request = [&[0xfb], concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml").as_bytes()].concat();
    let (config, server) = server(&[&greeting("8.4.0"), OK, &request]).await;
    let error = Connection::open(&config).await.unwrap().query("SELECT 1").await.unwrap_err();
    assert!(error.to_string().contains("has asked for a local file"), "{error}");
    let received = server.await.unwrap();
    assert_eq!(received[4] & CLIENT_LOCAL_FILES, 0);
    assert!(received.ends_with(b"SELECT 1"));
}

#[tokio::test]
async fn other_servers_and_logins_are_refused_by_name() {
    for (packets, expected) in [
        (&[&greeting("5.5.5-10.11.6-MariaDB-log")[..]][..], "is MariaDB"),
        (&[&greeting("11.4.2-MariaDB")], "is MariaDB"),
        (&[&greeting("5.7.44-log")], "is MySQL 5.7.44-log"),
        (&[b"hello"], "does not speak MySQL's protocol"),
        (&[&greeting("8.4.0"), b"\xfemysql_clear_password\0"], "a login by `mysql_clear_password`"),
    ] {
        let (config, server) = server(packets).await;
        let error = Connection::open(&config).await.err().unwrap();
        assert!(error.to_string().contains(expected) && !error.is_transient(), "{error}");
        assert!(!String::from_utf8_lossy(&server.await.unwrap()).contains("the password"));
    }
}
