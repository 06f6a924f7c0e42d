//! A TCP relay in front of a real server, to count requests and to inject faults.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use super::eventually;

pub(crate) struct Relay {
    pub(crate) port: u16,
    shared: Arc<Shared>,
}

/// What a relay does to the traffic. The default does nothing.
#[derive(Default)]
struct Faults {
    /// How many more connections to cut, once each has carried `limit` bytes from the server.
    cuts: AtomicUsize,
    limit: usize,
    /// The first request that holds this waits until it is released.
    held: Option<&'static str>,
    /// A line to add to each successful HTTP answer.
    header: Option<&'static str>,
}

#[derive(Default)]
struct Shared {
    faults: Faults,
    requests: AtomicUsize,
    is_holding: AtomicBool,
    is_cut_off: AtomicBool,
    released: OnceLock<()>,
}

impl Relay {
    /// Passes everything on, except that it cuts the first `cuts` connections that carry more than
    /// `limit` bytes from the server.
    pub(crate) fn to(server_port: u16, cuts: usize, limit: usize) -> Self {
        let cuts = cuts.into();
        Self::start(
            server_port,
            Faults {
                cuts,
                limit,
                ..Faults::default()
            },
        )
    }

    /// Keeps the first request that holds `part` from the server, until it is [released](Self::release).
    pub(crate) fn holding(server_port: u16, part: &'static str) -> Self {
        Self::start(
            server_port,
            Faults {
                held: Some(part),
                ..Faults::default()
            },
        )
    }

    pub(crate) fn adding_header(server_port: u16, line: &'static str) -> Self {
        Self::start(
            server_port,
            Faults {
                header: Some(line),
                ..Faults::default()
            },
        )
    }

    fn start(server_port: u16, faults: Faults) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            shared: Arc::new(Shared {
                faults,
                ..Shared::default()
            }),
        };
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else {
                    continue;
                };
                let [inward, outward] = [(); 2].map(|()| shared.clone());
                pump(&client, &server, move |request| {
                    Some(inward.pass_request(request))
                });
                let mut carried = 0;
                pump(&server, &client, move |answer| {
                    carried += answer.len();
                    outward.pass_answer(answer, carried)
                });
            }
        });
        relay
    }

    /// How many times a client has sent something.
    pub(crate) fn requests(&self) -> usize {
        self.shared.requests.load(Ordering::SeqCst)
    }

    /// While it is cut off, nothing passes and no connection closes. What was held up then arrives late.
    pub(crate) fn set_cut_off(&self, is_cut_off: bool) {
        self.shared.is_cut_off.store(is_cut_off, Ordering::SeqCst);
    }

    #[track_caller]
    pub(crate) fn comes_to_hold(&self) {
        eventually(|| {
            (!self.shared.is_holding.load(Ordering::SeqCst)).then_some("no such request")
        });
    }

    pub(crate) fn release(&self) {
        self.shared.released.get_or_init(|| ());
    }
}

impl Shared {
    fn wait_while_cut_off(&self) {
        while self.is_cut_off.load(Ordering::SeqCst) {
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn pass_request(&self, request: &[u8]) -> Vec<u8> {
        self.wait_while_cut_off();
        self.requests.fetch_add(1, Ordering::SeqCst);
        let is_held =
            (self.faults.held).is_some_and(|part| String::from_utf8_lossy(request).contains(part));
        if is_held && !self.is_holding.swap(true, Ordering::SeqCst) {
            self.released.wait();
        }
        request.into()
    }

    /// `None` cuts the connection.
    fn pass_answer(&self, answer: &[u8], carried: usize) -> Option<Vec<u8>> {
        const SUCCESS: &[u8] = b"HTTP/1.1 200 OK\r\n";
        let Faults {
            cuts,
            limit,
            header,
            ..
        } = &self.faults;
        self.wait_while_cut_off();
        let take_one = |left: usize| left.checked_sub(1);
        if carried > *limit
            && cuts
                .fetch_update(Ordering::SeqCst, Ordering::SeqCst, take_one)
                .is_ok()
        {
            return None;
        }
        Some(match header.zip(answer.strip_prefix(SUCCESS)) {
            Some((line, rest)) => [SUCCESS, line.as_bytes(), b"\r\n", rest].concat(),
            None => answer.into(),
        })
    }
}

fn pump(
    from: &TcpStream,
    to: &TcpStream,
    mut pass: impl FnMut(&[u8]) -> Option<Vec<u8>> + Send + 'static,
) {
    let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if pass(&buffer[..length]).is_none_or(|bytes| to.write_all(&bytes).is_err()) {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
