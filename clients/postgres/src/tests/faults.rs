//! What the client makes of a server that plays back fixed bytes.

use anabranch_client_common::Address;
use anabranch_client_tls::TlsOptions;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    task::JoinHandle,
};

use crate::{Config, Connection, Error, Lsn, Received};

const MAX_MESSAGE_BYTES: usize = 2 << 20;

fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn ready() -> Vec<u8> {
    message(b'Z', b"I")
}

fn welcome() -> Vec<u8> {
    [message(b'R', &[0; 4]), message(b'S', b"server_version\x0018beta1\0"), ready()].concat()
}

fn row(value: &[u8]) -> Vec<u8> {
    message(b'D', &[&[0, 2][..], &(value.len() as u32).to_be_bytes(), value, &[0xff; 4]].concat())
}

/// The task returns all that the client has sent.
async fn server(ssl_mode: &str, answers: Vec<u8>) -> (Config, JoinHandle<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let options: TlsOptions = serde_json::from_value(json!({ "ssl-mode": ssl_mode })).unwrap();
    let config = Config {
        address: Address { host: "127.0.0.1".into(), port: listener.local_addr().unwrap().port() },
        user: "reader".into(),
        password: Some("hunter2".into()),
        database: "shop".into(),
        application_name: "test".into(),
        tls: options.check("127.0.0.1", &mut Vec::new()).unwrap(),
        settings: Vec::new(),
        max_message_bytes: MAX_MESSAGE_BYTES,
    };
    let task = tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut heard = Vec::new();
        // The client may hang up early.
        let _ = socket.write_all(&answers).await;
        let _ = socket.shutdown().await;
        let _ = socket.read_to_end(&mut heard).await;
        heard
    });
    (config, task)
}

async fn refusal(ssl_mode: &str, answers: &[u8]) -> Error {
    let (config, _) = server(ssl_mode, answers.to_vec()).await;
    Connection::open(&config).await.err().unwrap()
}

async fn session(answers: &[Vec<u8>]) -> (Connection, JoinHandle<Vec<u8>>) {
    let (config, task) = server("disable", [welcome(), answers.concat()].concat()).await;
    (Connection::open(&config).await.unwrap(), task)
}

#[tokio::test]
async fn another_kind_of_server_is_named_as_such() {
    for greeting in [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], b"J\0\0\0\x0a8.0.40\0\x01\0\0\0"] {
        for ssl_mode in ["disable", "require"] {
            let error = refusal(ssl_mode, greeting).await;
            assert!(error.to_string().ends_with("is not PostgreSQL") && !error.is_transient(), "{error}");
        }
    }
}

#[tokio::test]
async fn only_prefer_goes_on_without_tls() {
    let answers = [b"N".to_vec(), welcome()].concat();
    assert!(refusal("require", &answers).await.hint().unwrap().contains("`ssl-mode"));
    let (config, _) = server("prefer", answers).await;
    assert_eq!(Connection::open(&config).await.unwrap().server_version(), 18);
}

#[tokio::test]
async fn bytes_before_the_handshake_are_not_believed() {
    let error = refusal("require", &[b"S".to_vec(), welcome()].concat()).await;
    assert!(error.to_string().contains("the TLS handshake failed"), "{error}");
    let error = refusal("require", &message(b'E', b"C28P01\0Mturn TLS off\0\0")).await;
    assert!(!error.to_string().contains("turn TLS off"), "{error}");
}

#[tokio::test]
async fn a_server_cannot_skip_its_half_of_scram() {
    let error = refusal("disable", &[message(b'R', b"\0\0\0\x0aSCRAM-SHA-256\0\0"), welcome()].concat()).await;
    assert!(error.to_string().ends_with("unexpected message of type `R`"), "{error}");
}

#[tokio::test]
async fn rows_of_any_length_arrive_whole_across_reads() {
    let mut random = fastrand::Rng::with_seed(1);
    let lengths = (0..3000).map(|index| if index % 1000 == 7 { 700_000 } else { random.usize(..900) });
    let values: Vec<String> =
        lengths.zip(('a'..='z').cycle()).map(|(n, letter)| letter.to_string().repeat(n)).collect();
    let rows = values.iter().flat_map(|value| row(value.as_bytes())).collect();
    let (mut connection, _) = session(&[rows, message(b'N', b"\0"), ready()]).await;
    let expected: Vec<_> = values.into_iter().map(|value| vec![Some(value), None]).collect();
    assert!(connection.query("SELECT").await.unwrap() == expected);
}

#[tokio::test]
async fn a_session_outlives_an_error_but_not_unread_rows() {
    let failure = message(b'E', b"SERROR\0C40P01\0Mdeadlock\0DTwo wait.\0HRetry.\0\0");
    let (mut connection, _) = session(&[row(b"1"), failure, ready(), row(b"2"), row(b"3"), ready()]).await;
    let error = connection.query("first").await.unwrap_err();
    assert_eq!((error.code(), error.is_transient(), error.hint()), (Some("40P01"), true, Some("Retry.")));
    assert!(error.to_string().ends_with("answered: deadlock (Two wait)"), "{error}");

    let mut rows = connection.stream("second").await.unwrap();
    assert_eq!(rows.next().await.unwrap().unwrap().values().next(), Some(Some(&b"2"[..])));
    assert!(connection.query("third").await.unwrap_err().to_string().ends_with("was broken off"));
}

#[tokio::test]
async fn a_damaged_cut_or_oversized_answer_is_an_error() {
    let oversized = [&b"D"[..], &(MAX_MESSAGE_BYTES as u32 + 5).to_be_bytes()].concat();
    for (answer, is_transient, is_too_large) in [
        (oversized, false, true),
        (b"D\0\0\0\x03".to_vec(), false, false),
        (message(b'D', b"\0\x01\0\0\0\x05four"), false, false),
        (message(b'D', b"\0\0more"), false, false),
        (message(b'E', b"Mno end"), false, false),
        (row(b"\xff"), false, false),
        (row(b"cut")[..9].to_vec(), true, false),
        (row(b"the last"), true, false),
    ] {
        let (mut connection, _) = session(&[answer]).await;
        let error = connection.query("SELECT").await.unwrap_err();
        assert_eq!((error.is_transient(), error.too_large_bytes().is_some()), (is_transient, is_too_large), "{error}");
    }
}

#[tokio::test]
async fn only_what_was_confirmed_is_reported_as_flushed() {
    let data = message(b'd', &[&b"w"[..], &7u64.to_be_bytes(), &[0; 16], b"change"].concat());
    let keepalive = message(b'd', &[&b"k"[..], &900u64.to_be_bytes(), &[0; 8], &[1]].concat());
    let (connection, heard) = session(&[message(b'W', &[0; 3]), data, keepalive, message(b'd', b"w\0")]).await;
    let mut replication = connection.start_replication("START_REPLICATION").await.unwrap();
    assert_eq!(replication.next().await.unwrap(), Received::Data { start: Lsn(7), data: "change".into() });
    assert_eq!(replication.next().await.unwrap(), Received::Keepalive { end: Lsn(900) });
    assert!(!replication.next().await.unwrap_err().is_transient());

    let feedback = replication.feedback();
    drop(replication);
    feedback.confirm(Lsn(500)).await.unwrap();
    feedback.confirm(Lsn(400)).await.unwrap();
    drop(feedback);

    let heard = heard.await.unwrap();
    let statuses = heard.windows(22).filter_map(|window| window.strip_prefix(b"d\0\0\0\x26r"));
    let mut flushed: Vec<_> = statuses.map(|status| u64::from_be_bytes(status[8..].try_into().unwrap())).collect();
    flushed.retain(|&lsn| lsn != 0);
    flushed.dedup();
    assert_eq!(flushed, [500]);
    assert!(heard.ends_with(b"X\0\0\0\x04"));
}
