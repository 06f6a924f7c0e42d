//! Requests to one master, one at a time, on a connection that is opened when it is needed.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::{Fields, Node, Packed};
use salt_rs_wire::request::Session;
use salt_rs_wire::{Nonce, Role, WireError};

use super::LinkError;
use super::connection::Connection;
use super::remote::Remote;

const TRIES: usize = 3;

/// Fails unless `answer` says that the master has carried out a request that has no result.
///
/// Salt's ways of saying that it has not are `False`, an empty map and text.
pub(crate) fn acknowledged(answer: Packed) -> Result<(), LinkError> {
    match answer.view().node() {
        Node::Null | Node::Bool(true) => Ok(()),
        _ => Err(LinkError::NotStored),
    }
}

pub(crate) struct Channel {
    pub(crate) remote: Arc<Remote>,
    connection: Option<Connection>,
}

impl Channel {
    pub(crate) fn new(remote: Arc<Remote>) -> Self {
        let connection = None;
        Self { remote, connection }
    }

    /// Sends a request, and tries again if the connection breaks. Each try has the same nonce, so that a salt-rs master acts once.
    pub(crate) async fn ask(&mut self, command: &str, load: &Fields) -> Result<Packed, LinkError> {
        let nonce = Nonce::generate();
        let time_limit = self.remote.settings().request_timeout;
        for _ in 1..TRIES {
            match self.ask_once(command, load, nonce, time_limit).await {
                Err(LinkError::Closed | LinkError::Io(_) | LinkError::Silent(_)) => {}
                outcome => return outcome,
            }
        }
        self.ask_once(command, load, nonce, time_limit).await
    }

    /// Makes one attempt at a request. If the master has a new key, this signs in again and repeats
    /// the request.
    pub(super) async fn ask_once(
        &mut self,
        command: &str,
        load: &Fields,
        nonce: Nonce,
        time_limit: Duration,
    ) -> Result<Packed, LinkError> {
        let open = if command == "_pillar" {
            Session::read_pillar
        } else {
            Session::read_answer
        };
        for is_last in [false, true] {
            // It is put back only after an answer, so that no request meets another's.
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    Connection::open(self.remote.address, Role::Requester, self.remote.settings())
                        .await?
                }
            };
            let session = self.remote.session();
            let request = session.request(
                command,
                load.clone(),
                nonce,
                jiff::Timestamp::now().as_second(),
            );
            let answer = connection.exchange(&request, time_limit).await?;
            self.connection = Some(connection);
            match open(&session, nonce, &answer) {
                Err(WireError::WrongKey) if is_last => {}
                Err(WireError::WrongKey) => self.remote.renew(&session).await?,
                opened => return Ok(opened?),
            }
        }
        Err(LinkError::Rejected)
    }

    /// Keeps the connection alive between requests, and resolves if it is lost.
    pub(super) async fn idle(&mut self) -> LinkError {
        let Some(connection) = &mut self.connection else {
            return std::future::pending().await;
        };
        let error = loop {
            if let Err(error) = connection.next().await {
                break error;
            }
        };
        self.connection = None;
        error
    }
}
