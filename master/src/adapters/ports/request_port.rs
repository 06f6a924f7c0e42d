//! The request port. A connection's requests are answered in turn, except for those that may wait long.

use std::convert::Infallible;

use bytes::Bytes;
use salt_rs_model::Packed;
use salt_rs_wire::Route;
use tokio::task::JoinSet;

use super::MinionPorts;
use super::connection::{Connection, Disconnection, Step};
use super::limiter::Trust;
use crate::adapters::local_clients;
use crate::adapters::requests::{Screened, may_wait};
use crate::presence::ConnectionPresence;

/// With so many requests waiting, no more is read from their connection.
const MOST_WAITING: usize = 8;

/// Requests that wait while their connection is still read. So they are dropped when their minion
/// leaves, and on TCP, where it keeps the connection, they meet its repeats.
type Waiting = JoinSet<(Route, Vec<u8>)>;

impl MinionPorts {
    pub(super) async fn serve_requests(
        &self,
        connection: &mut Connection<'_>,
    ) -> Result<Infallible, Disconnection> {
        let mut waiting = Waiting::new();
        let Err(why) = self.read_requests(connection, &mut waiting).await;
        // A master that is stopping still answers what it has taken.
        while connection.slot.close.is_cancelled()
            && let Some(Ok((route, answer))) = waiting.join_next().await
        {
            connection
                .send(connection.link.answer(&route, &answer))
                .await?;
        }
        Err(why)
    }

    async fn read_requests(
        &self,
        connection: &mut Connection<'_>,
        waiting: &mut Waiting,
    ) -> Result<Infallible, Disconnection> {
        let slot = &connection.slot;
        let mut presence = self
            .presence
            .track(slot.number, slot.address, slot.close.clone());
        loop {
            let has_room = waiting.len() < MOST_WAITING;
            let step = tokio::select! {
                biased;
                Some(ended) = waiting.join_next() => {
                    let (route, answer) = ended.map_err(|_| Disconnection::Closed)?;
                    connection.send(connection.link.answer(&route, &answer)).await?;
                    continue;
                }
                step = connection.next_unless_heard(|| presence.heard_elsewhere()), if has_room => step?,
            };
            match step {
                // The future is boxed so that an idle connection does not hold its memory.
                Step::Message(route, body) => {
                    Box::pin(self.take_request(route, body, connection, &mut presence, waiting))
                        .await?;
                }
                Step::Send(bytes) => connection.send(bytes).await?,
                Step::Alive => presence.answered_heartbeat(),
                Step::Subscribe(_) => {}
            }
        }
    }

    async fn take_command(
        &self,
        route: Route,
        load: Packed,
        connection: &mut Connection<'_>,
    ) -> Result<(), Disconnection> {
        let Connection {
            stream,
            last_command,
            ..
        } = connection;
        let handled = match &self.local_clients {
            Some(clients) => clients.handle(load, stream, last_command).await,
            None => local_clients::unserved(stream, "local_clients is off", &self.requests.metrics),
        };
        connection
            .send(connection.link.answer(&route, &handled.answer))
            .await?;
        handled.delivered();
        Ok(())
    }

    async fn take_request(
        &self,
        route: Route,
        body: Bytes,
        connection: &mut Connection<'_>,
        presence: &mut ConnectionPresence<'_>,
        waiting: &mut Waiting,
    ) -> Result<(), Disconnection> {
        let answer = match self.requests.screen(body, connection.slot.address).await? {
            Screened::Answered(answer) => answer,
            Screened::Clear(load) => return self.take_command(route, load, connection).await,
            Screened::Passed(request) => {
                // Anyone who saw a request can send it again, from anywhere.
                if let Some(minion) = request.minion().filter(|_| !request.is_repeat()) {
                    connection.slot.promote(Trust::Authenticated);
                    presence.heard_from(minion.id());
                }
                if may_wait(&request) {
                    let requests = self.requests.clone();
                    waiting.spawn(async move { (route, requests.answer(request).await) });
                    return Ok(());
                }
                self.requests.answer(request).await
            }
        };
        let framed = connection.link.answer(&route, &answer);
        // A slow reader must not keep two copies in memory.
        drop(answer);
        connection.send(framed).await
    }
}
