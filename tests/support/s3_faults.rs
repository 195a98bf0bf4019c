//! An HTTP proxy on loopback that throttles an S3 server's requests and loses its replies.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    thread,
};

const SLOW_DOWN: &str = "<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>";
/// Of this many requests of one kind, the first is throttled, and the second is carried out but not answered.
const CYCLE: usize = 7;

type Counts = Mutex<BTreeMap<&'static str, usize>>;

/// Dropping it closes the port.
pub(crate) struct FaultyS3 {
    address: SocketAddr,
    counts: Option<Arc<Counts>>,
}

impl FaultyS3 {
    pub(crate) fn before(endpoint: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("its address");
        let counts = Arc::<Counts>::default();
        let server = endpoint.trim_start_matches("http://").to_owned();
        let shared = Arc::downgrade(&counts);
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| shared.strong_count() > 0).flatten() {
                let server = server.clone();
                let shared = shared.clone();
                thread::spawn(move || serve(&client, &server, &shared));
            }
        });
        Self { address, counts: Some(counts) }
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The kinds of request that have met both faults.
    pub(crate) fn struck(&self) -> Vec<&'static str> {
        let counts = self.counts.as_ref().expect("the counts").lock().unwrap();
        counts.iter().filter(|(_, count)| **count >= 2).map(|(kind, _)| *kind).collect()
    }
}

impl Drop for FaultyS3 {
    fn drop(&mut self) {
        self.counts = None;
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

/// `head` is in lower case.
fn kind_of(head: &str) -> &'static str {
    let mut words = head.split(' ');
    let method = words.next().unwrap_or_default();
    let target = words.next().unwrap_or_default();
    match method {
        "put" if target.contains("partnumber=") => "upload part",
        "put" if head.contains("\nif-match:") => "swap",
        "put" if target.ends_with("commit") => "commit",
        "put" if head.contains("\nif-none-match:") => "create",
        "put" => "put",
        "post" if target.contains("?uploads") => "upload start",
        "post" if target.contains("uploadid=") => "upload end",
        "post" | "delete" => "delete",
        _ if target.contains("list-type=") => "list",
        _ => "read",
    }
}

/// One request to a connection, so that a reply ends where the server closes.
fn serve(mut client: &TcpStream, server: &str, counts: &Weak<Counts>) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let lowercase = head.to_ascii_lowercase();
    let length = lowercase.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let Some(counts) = counts.upgrade().filter(|_| !head.is_empty()) else { return Ok(()) };
    let turn = *counts.lock().unwrap().entry(kind_of(&lowercase)).and_modify(|count| *count += 1).or_insert(1) % CYCLE;
    drop(counts);
    if turn == 1 {
        let headers = format!("Content-Length: {}\r\nConnection: close", SLOW_DOWN.len());
        return client.write_all(format!("HTTP/1.1 503 Slow Down\r\n{headers}\r\n\r\n{SLOW_DOWN}").as_bytes());
    }
    let mut server = TcpStream::connect(server)?;
    let mut reply = Vec::new();
    server.write_all(&[head.trim_end().as_bytes(), b"\r\nConnection: close\r\n\r\n", &body].concat())?;
    server.read_to_end(&mut reply)?;
    if turn == 2 { Ok(()) } else { client.write_all(&reply) }
}
