//! A TCP relay in front of a real server, to count requests and to inject faults.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

pub(crate) struct Relay {
    pub(crate) port: u16,
    requests: Arc<AtomicUsize>,
}

impl Relay {
    /// Passes everything on, except that it cuts the first `cuts` connections that carry more than
    /// `limit` bytes from the server.
    pub(crate) fn to(server_port: u16, cuts: usize, limit: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (requests, cuts) = (
            Arc::<AtomicUsize>::default(),
            Arc::new(AtomicUsize::new(cuts)),
        );
        let counter = requests.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                let (counter, cuts, mut carried) = (counter.clone(), cuts.clone(), 0);
                pump(&client, &server, move |_| {
                    counter.fetch_add(1, Ordering::SeqCst);
                    true
                });
                pump(&server, &client, move |bytes| {
                    carried += bytes;
                    let take_one = |left: usize| left.checked_sub(1);
                    carried <= limit
                        || cuts
                            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, take_one)
                            .is_err()
                });
            }
        });
        Self { port, requests }
    }

    /// How many times a client has sent something.
    pub(crate) fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

fn pump(
    from: &TcpStream,
    to: &TcpStream,
    mut may_pass: impl FnMut(usize) -> bool + Send + 'static,
) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !may_pass(length) || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
