//! Just enough HTTP for servers on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
    sync::Arc,
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::{process, wait};

/// The whole answer, status line and headers included.
pub(crate) fn request(address: &str, method: &str, path: &str, json: &str) -> String {
    let mut stream = TcpStream::connect(address).expect("a connection");
    stream.set_read_timeout(Some(wait::LIMIT)).expect("a timeout");
    let headers = format!("Host: {address}\r\nContent-Type: application/json\r\nContent-Length: {}", json.len());
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{json}").as_bytes()).expect("a request");
    let mut answer = String::new();
    stream.read_to_string(&mut answer).expect("an answer");
    answer
}

pub(crate) struct Request {
    pub(crate) path: String,
    /// The header `Authorization`, or nothing.
    pub(crate) credentials: String,
    pub(crate) body: String,
}

/// Answers one request after the other until the tests end. `answer` gives the status line too. Returns the address.
pub(crate) fn serve(tls: Option<Arc<ServerConfig>>, answer: impl Fn(&Request) -> String + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = listener.local_addr().expect("an address").to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let Some(tls) = &tls else {
                exchange(&mut stream, &answer);
                continue;
            };
            let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).expect("a session"), stream);
            exchange(&mut stream, &answer);
            stream.conn.send_close_notify();
            let _ = stream.flush();
        }
    });
    address
}

/// `None` if the client has gone.
fn exchange(stream: &mut (impl Read + Write), answer: impl Fn(&Request) -> String) -> Option<()> {
    let mut reader = BufReader::new(&mut *stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let path = head.first()?.split(' ').nth(1)?.to_owned();
    let mut body = String::new();
    reader.take(header("content-length: ").parse().unwrap_or(0)).read_to_string(&mut body).ok()?;
    let request = Request { path, credentials: header("authorization: ").to_owned(), body };
    stream.write_all(answer(&request).as_bytes()).ok()
}

/// For HTTPS, under a new self-signed certificate that is written to `certificate`.
pub(crate) fn self_signed(certificate: &Path) -> Arc<ServerConfig> {
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '));
    let key = certificate.with_extension("key");
    openssl.args(["-subj", "/CN=server", "-addext", "subjectAltName=IP:127.0.0.1"]);
    process::run(openssl.arg("-keyout").arg(&key).arg("-out").arg(certificate)).assert_success();
    let chain = vec![CertificateDer::from_pem_file(certificate).expect("a certificate")];
    let key = PrivateKeyDer::from_pem_file(key).expect("a key");
    #[expect(deprecated, reason = "the successor, aws-lc, adds minutes to every build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = builder.expect("versions of TLS").with_no_client_auth().with_single_cert(chain, key);
    Arc::new(config.expect("settings for TLS"))
}
