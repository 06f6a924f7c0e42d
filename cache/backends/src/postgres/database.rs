//! Running statements on whichever server is the primary.
//!
//! Each is unnamed and a transaction of its own, and no session is given any state. So it does not matter
//! which of its connections a pooler such as PgBouncer sends a statement down.

use std::error::Error as _;
use std::sync::atomic::{AtomicUsize, Ordering};

use salt_rs_cache::{CacheError, ErrorKind, Location};
use salt_rs_model::{Config, ConfigError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, Error, Row};

use super::settings::{Server, Settings};
use crate::pool::Pool;

const VERSION: i32 = 1;
const SCHEMA: &str = include_str!("schema.sql");
/// The number is "salt-rs" in ASCII.
const LOCK_SCHEMA: &str = "SELECT pg_advisory_xact_lock(32476775115747955)";

pub(super) type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub(super) struct Database {
    settings: Settings,
    pool: Pool<Session>,
    /// The position of the server to try first.
    preferred: AtomicUsize,
}

/// Dropping it closes the connection, even while a frozen server owes it an answer.
struct Session {
    client: Client,
    driver: AbortHandle,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn lacks_schema(error: &Error) -> bool {
    let states = [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME];
    // An error inside a trigger says where, and is about a schema that is there but damaged.
    (error.as_db_error()).is_some_and(|it| states.contains(it.code()) && it.where_().is_none())
}

/// The kind of an error, and its words. The server's details are left out, since they may quote a value.
fn explain(error: &Error) -> (ErrorKind, String) {
    let Some(refusal) = error.as_db_error() else {
        let cause = error.source().map(ToString::to_string);
        return (ErrorKind::Unavailable, cause.unwrap_or(error.to_string()));
    };
    let code = refusal.code().code();
    let kind = match (code, code.get(..2).unwrap_or_default()) {
        // The server has become a standby, or a lock is taken.
        ("25006" | "55P03", _) => ErrorKind::Unavailable,
        // The connection, a deadlock, the server's resources, its shutdown, and its disk.
        (_, "08" | "40" | "53" | "57" | "58") => ErrorKind::Unavailable,
        ("42501", _) | (_, "28") => ErrorKind::Denied,
        ("3D000", _) => ErrorKind::Misconfigured,
        (_, "22" | "54") => ErrorKind::Rejected,
        _ => ErrorKind::Other,
    };
    (kind, refusal.message().into())
}

impl Database {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            settings: Settings::from_config(config)?,
            pool: Pool::new(),
            preferred: 0.into(),
        })
    }

    pub(super) fn location(&self) -> &Location {
        &self.settings.location
    }

    /// Runs a statement that has nothing to find in a database without the schema.
    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, CacheError> {
        self.run(sql, parameters, false).await
    }

    /// Runs a statement that adds data, and makes the schema if it must.
    pub(super) async fn write(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, CacheError> {
        self.run(sql, parameters, true).await
    }

    /// One column of a row. It has another type only if somebody has altered the table.
    pub(super) fn column<'a, T: FromSql<'a>>(
        &self,
        row: &'a Row,
        index: usize,
    ) -> Result<T, CacheError> {
        let altered = |_| "its tables are not as salt-rs made them";
        let value = row.try_get(index).map_err(altered);
        value.map_err(|cause| self.location().error(ErrorKind::Other, cause))
    }

    async fn run(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
        creates_schema: bool,
    ) -> Result<Vec<Row>, CacheError> {
        let (turn, idle) = self.pool.take().await;
        let session = match idle.filter(|session| !session.client.is_closed()) {
            Some(session) => session,
            None => self.connect().await?,
        };
        let client = &session.client;
        let outcome = match client.query_typed(sql, parameters).await {
            Err(error) if lacks_schema(&error) && creates_schema => {
                let creation = client
                    .batch_execute(&format!("{LOCK_SCHEMA}; {SCHEMA}"))
                    .await;
                match creation {
                    // If the tables are there, a rival has made them.
                    Err(error) if error.code() != Some(&SqlState::DUPLICATE_TABLE) => Err(error),
                    _ => client.query_typed(sql, parameters).await,
                }
            }
            Err(error) if lacks_schema(&error) => Ok(Vec::new()),
            outcome => outcome,
        };
        let rows = outcome.map_err(|error| {
            let (kind, cause) = explain(&error);
            self.location().error(kind, cause)
        })?;
        turn.give_back(session);
        Ok(rows)
    }

    /// Tries each server in turn. The library's own loop would wait for ever on one that is frozen.
    async fn connect(&self) -> Result<Session, CacheError> {
        let servers = &self.settings.servers;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut kind = ErrorKind::Unavailable;
        let mut causes = Vec::new();
        for position in (first..servers.len()).chain(0..first) {
            let server = &servers[position];
            let attempt = self.connect_to(server);
            let outcome = match servers.len() {
                1 => Ok(attempt.await),
                _ => tokio::time::timeout(self.settings.connect_timeout, attempt).await,
            };
            let (own_kind, cause) = match outcome {
                Ok(Ok(session)) => {
                    self.preferred.store(position, Ordering::Relaxed);
                    return Ok(session);
                }
                Ok(Err(failure)) => failure,
                Err(_) => (ErrorKind::Unavailable, "it is silent".into()),
            };
            // The caller may run out of time before the next server has answered.
            (self.preferred).store((position + 1) % servers.len(), Ordering::Relaxed);
            if own_kind != ErrorKind::Unavailable {
                kind = own_kind;
            }
            causes.push(match servers.len() {
                1 => cause,
                _ => format!("{server}: {cause}"),
            });
        }
        Err(self.location().error(kind, causes.join("; ")))
    }

    async fn connect_to(&self, server: &Server) -> Result<Session, (ErrorKind, String)> {
        let unreachable = |error: std::io::Error| (ErrorKind::Unavailable, error.to_string());
        let mut login = self.settings.login.clone();
        let session = match server {
            Server::Tcp(endpoint) => {
                let stream = TcpStream::connect((&*endpoint.host, endpoint.port)).await;
                let stream = stream.map_err(unreachable)?;
                stream.set_nodelay(true).map_err(unreachable)?;
                self.log_in(&login, stream, &endpoint.host).await
            }
            Server::Unix(socket) => {
                let stream = UnixStream::connect(socket).await.map_err(unreachable)?;
                self.log_in(login.ssl_mode(SslMode::Disable), stream, "")
                    .await
            }
        };
        let session = session.map_err(|error| explain(&error))?;
        self.check_server(&session.client).await?;
        Ok(session)
    }

    async fn log_in<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        login: &tokio_postgres::Config,
        stream: S,
        host: &str,
    ) -> Result<Session, Error> {
        let Ok(tls) = MakeTlsConnect::<S>::make_tls_connect(&mut self.settings.tls.clone(), host);
        let (client, connection) = login.connect_raw(stream, tls).await?;
        let driver = tokio::spawn(connection).abort_handle();
        Ok(Session { client, driver })
    }

    async fn check_server(&self, client: &Client) -> Result<(), (ErrorKind, String)> {
        let first = |rows: Vec<Row>| rows.first()?.try_get::<_, i32>(0).ok();
        let read_only = "SELECT current_setting('transaction_read_only')::boolean::integer";
        let read_only = client.query_typed(read_only, &[]).await;
        if first(read_only.map_err(|error| explain(&error))?) == Some(1)
            && !self.settings.takes_standby
        {
            return Err((ErrorKind::Unavailable, "it is not the primary".into()));
        }
        let version = client.query_typed("SELECT max(version) FROM salt_rs.version", &[]);
        match version.await.map(first) {
            Ok(Some(VERSION)) => Ok(()),
            Ok(_) => Err((
                ErrorKind::Misconfigured,
                format!("its schema salt_rs is not at version {VERSION}, which this salt-rs knows"),
            )),
            Err(error) if lacks_schema(&error) => Ok(()),
            Err(error) => Err(explain(&error)),
        }
    }
}
