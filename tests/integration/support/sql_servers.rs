//! PostgreSQL, PgBouncer and MariaDB from `PATH`, on loopback, in scratch folders.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use mysql_async::prelude::Queryable;
use salt_rs_model::HashType;
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::{Run, Server, block_on, free_port};

/// These servers refuse to run as root, who runs them as `nobody`.
const NOBODY: u32 = 65534;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn unprivileged(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(program);
    if is_root() {
        Run::of(Command::new("chown").args(["-R", "65534:65534"]).arg(dir)).exits(0);
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(dir);
    command
}

/// A folder whose `data` is a new database. Making one takes seconds, so each is a copy of the first.
fn new_database(server: &str, create: impl FnOnce(&Path)) -> Arc<TempDir> {
    static CREATING: Mutex<()> = Mutex::new(());
    let version = Command::new(server).arg("--version").output();
    let version = version.unwrap_or_else(|error| panic!("no {server} ({error}); run scripts/test"));
    let name = format!("{server}-{:.12}", HashType::SHA256.hex(version.stdout));
    let template = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let copy =
        |from: &Path, to: &Path| Run::of(Command::new("cp").arg("-a").args([from, to])).exits(0);
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data");
    let turn = CREATING.lock().unwrap();
    if template.exists() {
        drop(turn);
        copy(&template, &data);
    } else {
        create(dir.path());
        let partial = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        copy(&data, &partial.path().join("data"));
        // Another test process may have been quicker.
        let _ = fs::rename(partial.path().join("data"), template);
    }
    dir.into()
}

impl Server {
    pub(crate) fn postgres_url(ports: &[u16]) -> String {
        let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
        format!("postgres://salt:hunter2@{}/postgres", hosts.join(","))
    }

    /// Each of `settings` is `name=value`.
    pub(crate) fn postgres(settings: &[&str]) -> Self {
        let dir = new_database("postgres", |dir| {
            fs::write(dir.join("password"), "hunter2").unwrap();
            let line = "-D data -U salt -A scram-sha-256 --pwfile=password -E UTF8 --no-locale -N --wal-segsize=1";
            Run::of(unprivileged("initdb", dir).args(line.split(' '))).exits(0);
        });
        Self::postgres_in(dir, free_port(), settings)
    }

    fn postgres_in(dir: Arc<TempDir>, port: u16, settings: &[&str]) -> Self {
        let usual = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "dynamic_shared_memory_type=mmap",
            "max_connections=200",
            "shared_buffers=32MB",
            "wal_keep_size=256MB",
            "fsync=off",
        ];
        let mut command = unprivileged("postgres", dir.path());
        command.args(["-D", "data", "-p", &port.to_string()]);
        command.args(usual.iter().chain(settings).flat_map(|it| ["-c", it]));
        Self::start_in(dir, "postgres", port, &mut command).answering()
    }

    /// A standby on `port` that follows this PostgreSQL.
    pub(crate) fn standby(&self, port: u16) -> Self {
        let dir = Arc::new(tempfile::tempdir().unwrap());
        let mut copy = unprivileged("pg_basebackup", dir.path());
        copy.args(["-D", "data", "-R", "-N", "-c", "fast", "-d"]);
        Run::of(copy.arg(Self::postgres_url(&[self.port]))).exits(0);
        Self::postgres_in(dir, port, &[])
    }

    /// PgBouncer in front of this PostgreSQL. It gives each transaction another connection.
    pub(crate) fn pgbouncer(&self) -> Self {
        let dir = Arc::new(tempfile::tempdir().unwrap());
        let port = free_port();
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
            self.port
        );
        fs::write(dir.path().join("ini"), config).unwrap();
        fs::write(dir.path().join("users"), "\"salt\" \"hunter2\"\n").unwrap();
        let mut command = unprivileged("pgbouncer", dir.path());
        Self::start_in(dir, "postgres", port, command.arg("ini")).answering()
    }

    /// It has the database `salt_cache`, and no table.
    pub(crate) fn mariadb(options: &[&str]) -> Self {
        let dir = new_database("mariadbd", |dir| {
            let mut command = unprivileged("mariadb-install-db", dir);
            command
                .args(Self::mariadb_options(dir))
                .arg("--skip-test-db");
            Run::of(&mut command).exits(0);
        });
        Self::mariadb_in(dir, free_port(), options)
    }

    fn mariadb_options(dir: &Path) -> [String; 4] {
        [
            "--no-defaults".into(),
            format!("--datadir={}/data", dir.display()),
            "--innodb-log-file-size=8M".into(),
            "--innodb-flush-log-at-trx-commit=2".into(),
        ]
    }

    fn mariadb_in(dir: Arc<TempDir>, port: u16, options: &[&str]) -> Self {
        let start = "CREATE DATABASE IF NOT EXISTS salt_cache;
                     GRANT ALL ON *.* TO salt@'127.0.0.1' IDENTIFIED BY 'hunter2';";
        fs::write(dir.path().join("start.sql"), start).unwrap();
        let line = format!(
            "--bind-address=127.0.0.1 --port={port} --skip-name-resolve --socket={0}/socket \
             --init-file={0}/start.sql --character-set-server=utf8mb4",
            dir.path().display()
        );
        let mut command = unprivileged("mariadbd", dir.path());
        command.args(Self::mariadb_options(dir.path()));
        command.args(line.split(' ')).args(options);
        Self::start_in(dir, "mysql", port, &mut command).answering()
    }

    /// Crashes a SQL server, and starts it again on its data.
    pub(crate) fn restart_sql(&mut self, options: &[&str]) {
        self.crash();
        let start = match self.name {
            "mysql" => Self::mariadb_in,
            _ => Self::postgres_in,
        };
        *self = start(self.dir.clone(), self.port, options);
    }

    /// Copies a file into the server's folder, for its eyes only, and gives the new path.
    pub(crate) fn give(&self, file: &str) -> String {
        let copy = self.dir.path().join(Path::new(file).file_name().unwrap());
        fs::copy(file, &copy).unwrap();
        Run::of(Command::new("chmod").arg("600").arg(&copy)).exits(0);
        copy.display().to_string()
    }

    fn answering(self) -> Self {
        self.wait_until(|| self.try_sql("SELECT 1").is_ok());
        self
    }

    /// The first column of what `statements` select.
    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> Vec<String> {
        self.try_sql(statements).unwrap()
    }

    fn try_sql(&self, statements: &str) -> Result<Vec<String>, Box<dyn std::error::Error>> {
        block_on(async {
            if self.name == "mysql" {
                let port = self.port;
                let url =
                    format!("mysql://salt:hunter2@127.0.0.1:{port}/salt_cache?prefer_socket=false");
                let mut connection = mysql_async::Conn::from_url(url).await?;
                let rows = connection.query(statements).await?;
                connection.disconnect().await?;
                return Ok(rows);
            }
            let messages = self
                .postgres_session()
                .await?
                .simple_query(statements)
                .await?;
            let first = |message| match message {
                SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().into()),
                _ => None,
            };
            Ok(messages.into_iter().filter_map(first).collect())
        })
    }

    pub(crate) async fn postgres_session(
        &self,
    ) -> Result<tokio_postgres::Client, tokio_postgres::Error> {
        let (client, connection) =
            tokio_postgres::connect(&Self::postgres_url(&[self.port]), NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}
