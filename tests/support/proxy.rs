//! A TCP proxy on loopback that counts a server's replies, changes them, holds traffic up and drops connections.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex, MutexGuard, Weak},
    thread,
};

use super::wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Request,
    Reply,
}

/// Dropping it closes the port and every connection.
pub(crate) struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    server: Option<String>,
    connections: Vec<Weak<Connection>>,
    reply_bytes: u64,
    /// The next bytes that go this way are cut off halfway.
    trap: Option<Direction>,
    replacement: Option<[&'static str; 2]>,
    is_held: bool,
    is_closed: bool,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
}

impl Proxy {
    /// It comes before its server, which may have to advertise its address.
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let proxy = Self { address: listener.local_addr().expect("its address"), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            let clients = listener.incoming().take_while(|_| !shared.state().is_closed);
            clients.flatten().for_each(|client| shared.connect(client));
        });
        proxy
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn forward_to(&self, server: &str) {
        self.shared.state().server = Some(server.to_owned());
    }

    /// All that the server has sent so far.
    pub(crate) fn reply_bytes(&self) -> u64 {
        self.shared.state().reply_bytes
    }

    /// The two texts have one length. One that is split between two reads is missed.
    pub(crate) fn replace_in_replies(&self, text: &'static str, with: &'static str) {
        self.shared.state().replacement = Some([text, with]);
    }

    /// While it is held, connections stay open and nothing passes.
    pub(crate) fn hold(&self, is_held: bool) {
        self.shared.state().is_held = is_held;
        self.shared.released.notify_all();
    }

    /// Waits for traffic that goes this way, and drops every connection in the middle of it.
    #[track_caller]
    pub(crate) fn drop_connections(&self, during: Direction) {
        self.shared.state().trap = Some(during);
        wait::until("traffic through the proxy", || self.shared.state().trap.is_none());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().is_closed = true;
        self.shared.state().close_connections();
        self.hold(false);
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// While the server is down, the client is dropped.
    fn connect(self: &Arc<Self>, client: TcpStream) {
        let address = self.state().server.clone();
        let Some(Ok(server)) = address.map(TcpStream::connect) else { return };
        let connection = Arc::new(Connection { client, server });
        let connections = &mut self.state().connections;
        connections.retain(|known| known.strong_count() > 0);
        connections.push(Arc::downgrade(&connection));
        for direction in [Direction::Request, Direction::Reply] {
            let shared = self.clone();
            let connection = connection.clone();
            thread::spawn(move || {
                shared.pump(&connection, direction);
                connection.close();
            });
        }
    }

    fn pump(&self, connection: &Connection, direction: Direction) {
        let (mut from, mut to) = match direction {
            Direction::Request => (&connection.client, &connection.server),
            Direction::Reply => (&connection.server, &connection.client),
        };
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let mut state = self.released.wait_while(self.state(), |state| state.is_held).unwrap();
            state.reply_bytes += if direction == Direction::Reply { length as u64 } else { 0 };
            let is_trapped = state.trap.take_if(|trap| *trap == direction).is_some();
            if let Some([text, with]) = state.replacement.filter(|_| direction == Direction::Reply)
                && let Some(at) = buffer[..length].windows(text.len()).position(|bytes| bytes == text.as_bytes())
            {
                buffer[at..][..text.len()].copy_from_slice(with.as_bytes());
            }
            drop(state);
            if is_trapped {
                let _ = to.write_all(&buffer[..length / 2]);
                return self.state().close_connections();
            }
            if to.write_all(&buffer[..length]).is_err() {
                return;
            }
        }
    }
}

impl State {
    fn close_connections(&mut self) {
        self.connections.drain(..).filter_map(|known| known.upgrade()).for_each(|connection| connection.close());
    }
}

impl Connection {
    fn close(&self) {
        // Either may be closed already.
        let _ = (self.client.shutdown(Shutdown::Both), self.server.shutdown(Shutdown::Both));
    }
}
