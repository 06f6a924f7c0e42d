//! A relay in front of a master's two ports, which cuts connections and loses traffic on demand.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::Master;

const PASSES: u8 = 0;
const LOSES_ONE_READ: u8 = 1;
const SWALLOWS_ALL: u8 = 2;

#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) carries_jobs: bool,
    ends: Arc<[TcpStream; 2]>,
    state: Arc<AtomicU8>,
}

impl Link {
    pub(crate) fn cut(&self) {
        self.ends
            .iter()
            .for_each(|end| _ = end.shutdown(Shutdown::Both));
    }

    /// Nothing passes from now on, not even the news that one end has closed.
    pub(crate) fn go_silent(&self) {
        self.state.store(SWALLOWS_ALL, Ordering::SeqCst);
    }

    pub(crate) fn lose_one_read(&self) {
        self.state.fetch_max(LOSES_ONE_READ, Ordering::SeqCst);
    }

    fn pump(&self, from: usize) {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = (&self.ends[from]).read(&mut buffer) {
            let state = self.state.compare_exchange(
                LOSES_ONE_READ,
                PASSES,
                Ordering::SeqCst,
                Ordering::SeqCst,
            );
            if state == Err(PASSES) && (&self.ends[1 - from]).write_all(&buffer[..length]).is_err()
            {
                break;
            }
        }
        if self.state.swap(SWALLOWS_ALL, Ordering::SeqCst) != SWALLOWS_ALL {
            self.cut();
        }
    }
}

pub(crate) struct BadNetwork {
    /// For a minion's config.
    pub(crate) settings: String,
    links: Arc<Mutex<Vec<Link>>>,
}

impl BadNetwork {
    pub(crate) fn to(master: &Master) -> Self {
        let links = Arc::<Mutex<Vec<Link>>>::default();
        let [requests, jobs] = [(master.request_port, false), (master.publish_port, true)].map(
            |(port, carries_jobs)| {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                let links = links.clone();
                let own_port = listener.local_addr().unwrap().port();
                thread::spawn(move || {
                    for minion in listener.incoming().flatten() {
                        let Ok(master) = TcpStream::connect(("127.0.0.1", port)) else {
                            continue;
                        };
                        let ends = Arc::new([minion, master]);
                        let state = Arc::default();
                        ends.iter().for_each(|end| _ = end.set_nodelay(true));
                        let link = Link {
                            carries_jobs,
                            ends,
                            state,
                        };
                        for (from, link) in [link.clone(), link.clone()].into_iter().enumerate() {
                            thread::spawn(move || link.pump(from));
                        }
                        links.lock().unwrap().push(link);
                    }
                });
                own_port
            },
        );
        let settings = format!("master_port: {requests}\npublish_port: {jobs}\n");
        Self { settings, links }
    }

    /// Those that still carry traffic.
    pub(crate) fn links(&self) -> Vec<Link> {
        let mut links = self.links.lock().unwrap();
        links.retain(|link| link.state.load(Ordering::SeqCst) != SWALLOWS_ALL);
        links.clone()
    }
}
