//! A Trino server for one test, which reads the Hudi tables of a metastore.

use std::{
    io::{self, Write},
    net::TcpStream,
};

use serde_json::Value;

use super::{hadoop::Metastore, servers::Private, wait};

pub(crate) struct Trino(Private);

impl Trino {
    #[track_caller]
    pub(crate) fn start(metastore: &Metastore) -> Self {
        let trino = Self(Private::start("trino", &[], &[metastore.address().to_owned()]));
        wait::until("Trino to take queries", || trino.query("SELECT * FROM system.runtime.nodes").is_ok());
        trino
    }

    /// The rows as an array of arrays, or Trino's error message. Tables are in `hudi.default`.
    #[track_caller]
    pub(crate) fn query(&self, sql: &str) -> Result<Value, String> {
        let mut answer = self.call("POST", "/v1/statement", sql);
        let mut rows = Vec::new();
        loop {
            if let Some(message) = answer["error"]["message"].as_str() {
                return Err(message.to_owned());
            }
            rows.extend(answer["data"].as_array().into_iter().flatten().cloned());
            let Some(next) = answer["nextUri"].as_str() else { return Ok(rows.into()) };
            answer = self.call("GET", next.split_once(&self.0.address).expect("Trino's own address").1, "");
        }
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: &str) -> Value {
        let headers = "X-Trino-User: test\r\nX-Trino-Catalog: hudi\r\nX-Trino-Schema: default";
        let address = &self.0.address;
        let length = body.len();
        let mut stream = TcpStream::connect(address).expect("a connection");
        stream.set_read_timeout(Some(wait::LIMIT)).expect("a timeout");
        write!(
            stream,
            "{method} {path} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}"
        )
        .expect("a request");
        let answer = io::read_to_string(stream).expect("an answer");
        serde_json::from_str(answer.split_once("\r\n\r\n").expect("an HTTP answer").1).expect(&answer)
    }
}
