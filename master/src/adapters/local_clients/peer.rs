//! What the kernel knows of the other end of a TCP connection on this host.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::net::TcpStream;
use tokio::time::Instant;

pub(super) struct Peer<'a> {
    stream: &'a TcpStream,
    pub(super) owner: Owner,
    /// When the command was sent. If the master was frozen, that is long before it was read.
    pub(super) asked_at: Instant,
}

/// Whose socket the client's is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Owner {
    User(u32),
    /// The system shows other sockets and not this one, which is closing or is bound to a device.
    Hidden,
    /// The system shows none.
    Unknown,
}

/// The client's socket.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
struct Socket {
    uid: u32,
    since_last_sent: Duration,
}

impl<'a> Peer<'a> {
    /// `None` if the connection comes from another host. A client dials the setting `interface`, and
    /// then has that address itself.
    pub(super) fn on_this_host(stream: &'a TcpStream) -> Option<Self> {
        let unmapped =
            |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let theirs = unmapped(stream.peer_addr().ok()?);
        let ours = unmapped(stream.local_addr().ok()?);
        if !theirs.ip().is_loopback() && theirs.ip() != ours.ip() {
            return None;
        }
        let socket = look_up(theirs, ours);
        let waited = socket.as_ref().map(|socket| socket.since_last_sent);
        let owner = match socket {
            Some(socket) => Owner::User(socket.uid),
            None if look_up(ours, theirs).is_some() => Owner::Hidden,
            None => Owner::Unknown,
        };
        let now = Instant::now();
        Some(Self {
            stream,
            owner,
            asked_at: waited
                .and_then(|waited| now.checked_sub(waited))
                .unwrap_or(now),
        })
    }

    /// Whether the client has closed the connection, even if what it sent before is still unread.
    pub(super) fn has_gone(&self) -> bool {
        #[cfg(target_os = "linux")]
        let closing = PollFlags::RDHUP;
        #[cfg(not(target_os = "linux"))]
        let closing = PollFlags::HUP;
        let mut sockets = [PollFd::new(self.stream, closing)];
        poll(&mut sockets, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

/// Asks `sock_diag` for the open TCP socket from `source` to `destination`. The layouts are those of
/// `linux/netlink.h`, `linux/inet_diag.h` and `linux/tcp.h`.
#[cfg(target_os = "linux")]
fn look_up(source: SocketAddr, destination: SocketAddr) -> Option<Socket> {
    use std::net::IpAddr;

    use rustix::net::{
        self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink,
    };

    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;
    const INET_DIAG_INFO: u16 = 2;
    const TCP_ESTABLISHED: u8 = 1;
    const REQUEST_BYTES: u32 = 72;
    // Where things are in the answer, and in its `tcp_info`.
    const STATE: usize = 17;
    const UID: usize = 80;
    const ATTRIBUTES: usize = 88;
    const LAST_DATA_SENT: usize = 44;

    let padded = |address: IpAddr| match address {
        IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(address) => address.octets().into(),
    };
    let family = if source.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let request = [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        // The sequence number and the sender.
        &[0; 8],
        &[
            family.as_raw() as u8,
            IPPROTO_TCP,
            1 << (INET_DIAG_INFO - 1),
            0,
        ],
        // Any state.
        &[0xff; 4],
        &source.port().to_be_bytes(),
        &destination.port().to_be_bytes(),
        &padded(source.ip()),
        &padded(destination.ip()),
        // Any interface, and no cookie.
        &[0; 4],
        &[0xff; 8],
    ];
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        Some(netlink::SOCK_DIAG),
    );
    let socket = socket.ok()?;
    net::send(&socket, &request.concat(), SendFlags::empty()).ok()?;
    let mut answer = [0; 4096];
    let (length, _) = net::recv(&socket, &mut answer, RecvFlags::empty()).ok()?;
    let answer = &answer[..length];
    let short = |at: usize| Some(u16::from_ne_bytes(*answer.get(at..)?.first_chunk()?));
    let long = |at: usize| Some(u32::from_ne_bytes(*answer.get(at..)?.first_chunk()?));
    // A socket that is closing has lost its owner, and would pass for root's.
    if short(4)? != SOCK_DIAG_BY_FAMILY || *answer.get(STATE)? != TCP_ESTABLISHED {
        return None;
    }
    let next = |at: &usize| Some(at + usize::from(short(*at)?).max(4).next_multiple_of(4));
    let mut attributes = std::iter::successors(Some(ATTRIBUTES), next);
    let info = attributes.find(|at| short(at + 2) == Some(INET_DIAG_INFO));
    let milliseconds = info.and_then(|at| long(at + 4 + LAST_DATA_SENT));
    Some(Socket {
        uid: long(UID)?,
        since_last_sent: Duration::from_millis(milliseconds.unwrap_or(0).into()),
    })
}

#[cfg(not(target_os = "linux"))]
fn look_up(_: SocketAddr, _: SocketAddr) -> Option<Socket> {
    None
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::io::Write;

    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn the_kernel_tells_whose_socket_it_is_and_when_it_has_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        client.write_all(b"unread").unwrap();
        std::thread::sleep(Duration::from_millis(100));
        let peer = Peer::on_this_host(&stream).unwrap();
        assert_eq!(peer.owner, Owner::User(nix::unistd::geteuid().as_raw()));
        assert!(peer.asked_at.elapsed() >= Duration::from_millis(80));
        assert!(!peer.has_gone());

        drop(client);
        while !peer.has_gone() {
            tokio::task::yield_now().await;
        }
        assert!(!matches!(
            Peer::on_this_host(&stream).unwrap().owner,
            Owner::User(_)
        ));
    }

    #[tokio::test]
    async fn a_socket_that_is_bound_to_a_device_is_hidden() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = tokio::net::TcpSocket::new_v4().unwrap();
        client.bind_device(Some(b"lo")).unwrap();
        let _client = client
            .connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        assert_eq!(Peer::on_this_host(&stream).unwrap().owner, Owner::Hidden);
    }
}
