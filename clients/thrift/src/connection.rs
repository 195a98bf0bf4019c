//! One connection, and a call on it.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use anabranch_client_kerberos::Handshake;
use thrift::{
    TConfiguration,
    protocol::{
        TBinaryInputProtocol, TBinaryOutputProtocol, TCompactInputProtocol, TCompactOutputProtocol, TInputProtocol,
        TMessageIdentifier, TMessageType, TOutputProtocol,
    },
};

use crate::{
    Error, Result, Struct,
    codec::{self, Reader},
    sasl::{self, Frames},
};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Protocol {
    Binary,
    Compact,
}

/// Thrift negotiates nothing, so the protocol and the transport must be the server's own.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub protocol: Protocol,
    /// Whether to use the framed transport. SASL has frames of its own, so it does not matter after a login.
    pub is_framed: bool,
    /// The most memory that one reply may take.
    pub max_reply_bytes: usize,
}

trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

pub struct Connection {
    socket: TcpStream,
    transport: BufReader<Box<dyn Transport>>,
    options: Options,
}

impl Connection {
    /// Connects to the first of a host's addresses that answers. `timeout` also limits each later read and write.
    pub fn open(host: impl ToSocketAddrs, options: Options, timeout: Duration) -> io::Result<Self> {
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in host.to_socket_addrs()? {
            socket = socket.or_else(|_: io::Error| TcpStream::connect_timeout(&address, timeout));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        let transport: Box<dyn Transport> = match options.is_framed {
            true => Box::new(Frames::new(socket.try_clone()?, None, options.max_reply_bytes)),
            false => Box::new(socket.try_clone()?),
        };
        let connection = Self { socket, transport: BufReader::with_capacity(BUFFER_BYTES, transport), options };
        connection.set_timeout(timeout)?;
        Ok(connection)
    }

    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(timeout))?;
        self.socket.set_write_timeout(Some(timeout))
    }

    /// Completes a Kerberos exchange. It must come before the first call.
    pub fn log_in(&mut self, start: (Handshake, Vec<u8>)) -> Result<()> {
        let session = sasl::authenticate(&self.socket, start)?;
        *self.transport.get_mut() =
            Box::new(Frames::new(self.socket.try_clone()?, Some(session), self.options.max_reply_bytes));
        Ok(())
    }

    /// Returns the reply, whose field 0 is the result. After an error other than [`Error::Exception`] or
    /// [`Error::Application`], the connection is of no further use.
    pub fn call(&mut self, method: &str, arguments: &Struct) -> Result<Struct> {
        let request = self.options.encode(&TMessageIdentifier::new(method, TMessageType::Call, 0), arguments)?;
        self.transport.get_mut().write_all(&request)?;
        if let [sasl::BAD | sasl::ERROR, ..] = self.transport.fill_buf()? {
            return Err(Error::LoginRequired);
        }
        self.options.decode(method, &mut self.transport)
    }
}

impl Options {
    fn encode(self, header: &TMessageIdentifier, fields: &Struct) -> Result<Vec<u8>> {
        let write = |output: &mut dyn TOutputProtocol| {
            output.write_message_begin(header)?;
            codec::write_struct(fields, output)?;
            output.write_message_end()
        };
        let mut message = Vec::new();
        match self.protocol {
            Protocol::Binary => write(&mut TBinaryOutputProtocol::new(&mut message, true))?,
            Protocol::Compact => write(&mut TCompactOutputProtocol::new(&mut message))?,
        }
        Ok(message)
    }

    fn decode(self, method: &str, bytes: impl Read) -> Result<Struct> {
        let limit = Some(self.max_reply_bytes);
        let limits =
            TConfiguration::builder().max_message_size(limit).max_frame_size(limit).max_string_size(limit).build()?;
        let input: &mut dyn TInputProtocol = match self.protocol {
            Protocol::Binary => &mut TBinaryInputProtocol::with_config(bytes, true, limits),
            Protocol::Compact => &mut TCompactInputProtocol::with_config(bytes, limits),
        };
        let header = input.read_message_begin()?;
        match header.message_type {
            TMessageType::Reply if header.name == method => {}
            TMessageType::Exception => {
                return Err(Error::Application(thrift::Error::read_application_error_from_in_protocol(input)?));
            }
            _ => return Err(Error::Malformed("it does not answer the call".into())),
        }
        let reply = Reader { input, budget: self.max_reply_bytes }.fields(0)?;
        input.read_message_end()?;
        match reply.0.iter().find(|(id, _)| *id > 0) {
            // Every exception of the metastore and of HBase has its message in field 1.
            Some((number, exception)) => Err(Error::Exception { number: *number, message: exception.fields().text(1) }),
            None => Ok(reply),
        }
    }
}

#[cfg(test)]
mod tests {
    use thrift::protocol::TType;

    use super::*;
    use crate::Value;

    const BINARY: Options = Options { protocol: Protocol::Binary, is_framed: false, max_reply_bytes: 1 << 20 };
    const COMPACT: Options = Options { protocol: Protocol::Compact, ..BINARY };

    fn reply(options: Options, fields: &Struct) -> Vec<u8> {
        options.encode(&TMessageIdentifier::new("m", TMessageType::Reply, 0), fields).unwrap()
    }

    #[test]
    fn every_type_is_written_back_as_it_was_read_and_a_cut_reply_is_an_error() {
        let result = Struct::new()
            .with(1, "é")
            .with(2, -2i16)
            .with(3, Value::Double(1.5f64.to_bits()))
            .with(4, vec![Struct::new().with(1, true), Struct::new()])
            .with(5, Value::string_map([("a", "b")]))
            .with(900, Value::Set(TType::I32, vec![(-7i32).into()]));
        let fields = Struct::new().with(0, result);
        for options in [BINARY, COMPACT] {
            let bytes = reply(options, &fields);
            assert_eq!(options.decode("m", &bytes[..]).unwrap(), fields);
            assert!((0..bytes.len()).all(|length| options.decode("m", &bytes[..length]).is_err()));
        }
    }

    #[test]
    fn a_reply_cannot_ask_for_unbounded_memory_or_stack() {
        const TEXT: u8 = 11;
        const STRUCT: u8 = 12;
        const LIST: u8 = 15;
        let refusal = |body: &[u8]| {
            let header = reply(BINARY, &Struct::new());
            let bytes = [&header[..header.len() - 1], body].concat();
            match BINARY.decode("m", &bytes[..]) {
                Err(Error::Malformed(cause)) => cause,
                other => panic!("{other:?}"),
            }
        };
        assert!(refusal(&[TEXT, 0, 0, 0x7f, 0, 0, 0]).contains("exceeds"));
        assert!(refusal(&[TEXT, 0, 0, 0xff, 0, 0, 0]).contains("egative"));
        assert!(refusal(&[TEXT, 0, 0, 0, 0, 0, 0].repeat(100_000)).contains("too large"));
        assert!(refusal(&[STRUCT, 0, 0].repeat(1000)).contains("nested"));
        assert!(refusal(&[&[LIST, 0, 0][..], &[LIST, 0, 0, 0, 1].repeat(1000)].concat()).contains("nested"));
    }
}
