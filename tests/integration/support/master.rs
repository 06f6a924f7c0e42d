//! A master's config directory, and the `salt-rs` binary pointed at it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use salt_rs::Registry;
use salt_rs_cache::{Address, Bytes, CacheBackend, Record, Timestamp, bulk};
use salt_rs_model::{Config, Packed, yaml};
use tempfile::TempDir;

use super::{Server, free_port};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    Salt3006,
    Salt3008,
}

impl Layout {
    pub(crate) const BOTH: [Self; 2] = [Self::Salt3006, Self::Salt3008];

    /// Spelled out again here, so that the tests do not take the product's word for it.
    fn records(self, id: &str, grains: &Packed, pillar: &Packed) -> Vec<(String, String, Packed)> {
        let mine = packed("{addr: [10.0.0.1], off: false}");
        match self {
            Self::Salt3008 => [("grains", grains), ("pillar", pillar), ("mine", &mine)]
                .map(|(bank, value)| (bank.into(), id.into(), value.clone()))
                .into(),
            Self::Salt3006 => {
                let names = [packed("grains"), packed("pillar")];
                let members = names
                    .iter()
                    .map(Packed::view)
                    .zip([grains.view(), pillar.view()]);
                [("data", Packed::map(members).unwrap()), ("mine", mine)]
                    .map(|(key, value)| (format!("minions/{id}"), key.into(), value))
                    .into()
            }
        }
    }
}

pub(crate) fn packed(text: &str) -> Packed {
    yaml::load(text).unwrap().pack().unwrap()
}

pub(crate) fn repo_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(future)
}

pub(crate) struct Master {
    dir: TempDir,
    pub(crate) server: Option<Server>,
    pub(crate) request_port: u16,
    pub(crate) publish_port: u16,
}

impl Master {
    /// When the minions' records were written.
    pub(crate) const LONG_AGO: i64 = 1_600_000_000;

    pub(crate) fn new(settings: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for folder in ["pki/minions", "master.d", "cache/proc"] {
            fs::create_dir_all(dir.path().join(folder)).unwrap();
        }
        let root = dir.path().display();
        let request_port = free_port();
        let publish_port = free_port();
        let base = format!(
            "root_dir: {root}\npki_dir: pki\ncachedir: cache\nsock_dir: run\n\
             interface: 127.0.0.1\nret_port: {request_port}\npublish_port: {publish_port}\n\
             file_roots: {{base: [{root}/files], dev: [{root}/dev]}}\npillar_roots: {{base: [{root}/pillars]}}\n\
             enable_fqdns_grains: False\nid: master\n"
        );
        fs::write(dir.path().join("master"), base + settings).unwrap();
        Self {
            dir,
            server: None,
            request_port,
            publish_port,
        }
    }

    pub(crate) fn on(server: Server, settings: &str) -> Self {
        let mut master = Self::new(&server.settings());
        master.server = Some(server);
        // On a busy machine a healthy server can be silent for longer than the default.
        master.set("cache.timeout: 30").set(settings);
        master
    }

    pub(crate) fn on_redis(settings: &str) -> Self {
        Self::on(Server::redis(&[]), settings)
    }

    pub(crate) fn on_consul(settings: &str) -> Self {
        Self::on(Server::consul(""), settings)
    }

    pub(crate) fn server(&self) -> &Server {
        self.server.as_ref().unwrap()
    }

    pub(crate) fn configure_redis(&self, name: &str, value: &str) {
        let port = self.config().text("cache.redis.port").unwrap().unwrap();
        let mut client = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
        let command = redis::cmd("CONFIG")
            .arg(&["SET", name, value])
            .exec(&mut client);
        command.unwrap();
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub(crate) fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), contents).unwrap();
    }

    /// Adds settings that outrank all earlier ones.
    pub(crate) fn set(&self, settings: &str) -> &Self {
        let count = fs::read_dir(self.path("master.d")).unwrap().count();
        self.write(&format!("master.d/{count:03}.conf"), settings);
        self
    }

    pub(crate) fn config(&self) -> Config {
        Config::load_master(&self.path("master")).unwrap()
    }

    pub(crate) fn with_cache<T>(&self, work: impl AsyncFnOnce(&dyn CacheBackend) -> T) -> T {
        let cache = Registry::builtin().open(&self.config()).unwrap();
        block_on(work(&*cache))
    }

    pub(crate) fn accept(&self, id: &str) {
        self.write(&format!("pki/minions/{id}"), "key");
    }

    pub(crate) fn put(&self, bank: &str, key: &str, value: impl Into<Bytes>) {
        let address = Address::new(bank, key).unwrap();
        let value = value.into();
        self.with_cache(async |cache| cache.store(&address, value).await.unwrap());
    }

    /// Accepts minions, given as id, grains and pillar, and stores their data.
    pub(crate) fn enrol(&self, layout: Layout, minions: &[(String, Packed, Packed)]) {
        let time = Timestamp::from_unix_seconds(Self::LONG_AGO).unwrap();
        let mut records = Vec::new();
        for (id, grains, pillar) in minions {
            self.accept(id);
            records.extend(layout.records(id, grains, pillar).into_iter().map(
                |(bank, key, value)| {
                    Record::dated(Address::new(&bank, &key).unwrap(), value.into_bytes(), time)
                },
            ));
        }
        self.with_cache(async |cache| cache.store_many(&records).await.unwrap());
    }

    /// `db1` runs Rocky. `web1` and `web10` run Debian.
    pub(crate) fn enrol_three(&self, layout: Layout) -> &Self {
        let minions = [
            ("db1", "Rocky", "db"),
            ("web1", "Debian", "web"),
            ("web10", "Debian", "web"),
        ];
        let minions = minions.map(|(id, os, role)| {
            let grains = packed(&format!("{{os: {os}, kernel: Linux}}"));
            (id.into(), grains, packed(&format!("role: {role}")))
        });
        self.enrol(layout, &minions);
        self
    }

    /// `web0`, `web1` and so on, all running Debian.
    pub(crate) fn enrol_many(&self, layout: Layout, count: usize) -> &Self {
        let grains = packed("os: Debian");
        let pillar = packed("role: web");
        let minions = (0..count).map(|n| (format!("web{n}"), grains.clone(), pillar.clone()));
        self.enrol(layout, &Vec::from_iter(minions));
        self
    }

    /// Every entry of the cache, with its value and time.
    pub(crate) fn dump(&self) -> Vec<(String, Option<Bytes>, Option<i64>)> {
        self.with_cache(async |cache| {
            let mut entries = Vec::new();
            for bank in cache.list(None).await.unwrap().banks {
                for address in bulk::addresses(cache, &bank).await.unwrap() {
                    let value = cache.fetch(&address).await.unwrap();
                    let time = cache.updated(&address).await.unwrap();
                    entries.push((
                        address.to_string(),
                        value,
                        time.map(Timestamp::unix_seconds),
                    ));
                }
            }
            entries
        })
    }

    pub(crate) fn wipe(&self) {
        self.with_cache(async |cache| {
            for bank in cache.list(None).await.unwrap().banks {
                cache.flush_bank(&bank).await.unwrap();
            }
        });
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_salt-rs").as_ref(), arguments)
    }

    /// The developer's own `CONSUL_HTTP_ADDR` must not redirect a test.
    pub(crate) fn command_of(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .arg("-c")
            .arg(self.dir.path())
            .args(arguments);
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(arguments))
    }

    /// The function of each job in the job cache, with its user.
    pub(crate) fn jobs(&self) -> Vec<String> {
        let jobs = self.ask("run jobs.list_jobs").exits(0).json();
        let describe = |job: &serde_json::Value| {
            format!("{} {}", job["User"], job["Function"]).replace('"', "")
        };
        jobs.as_object().unwrap().values().map(describe).collect()
    }

    /// Waits until [`ask`](Self::ask) prints `expected`.
    #[track_caller]
    pub(crate) fn comes_to(&self, line: &str, expected: &str) {
        super::eventually(|| Some(self.ask(line)).filter(|run| run.stdout.trim_end() != expected));
    }

    /// Runs the words of `line`, with the result as JSON on one line.
    pub(crate) fn ask(&self, line: &str) -> Run {
        self.run(&asking_for_json(line))
    }

    /// [`ask`](Self::ask), beside the test.
    pub(crate) fn start_asking(&self, line: &str) -> super::Process {
        self.spawn(&asking_for_json(line))
    }
}

fn asking_for_json(line: &str) -> Vec<&str> {
    Vec::from_iter(line.split(' ').chain(["--out=json", "--out-indent=-1"]))
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    pub(crate) fn of(command: &mut Command) -> Self {
        let Output {
            status,
            stdout,
            stderr,
        } = command.output().unwrap();
        Self {
            status: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    /// Compares the whole of stdout, less its last newline.
    #[track_caller]
    pub(crate) fn prints(self, expected: &str) -> Self {
        let stdout = self.stdout.strip_suffix('\n').unwrap_or(&self.stdout);
        assert_eq!(stdout, expected, "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn says(self, part: &str) -> Self {
        assert!(self.stderr.contains(part), "no {part:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn never_says(self, part: &str) -> Self {
        assert!(
            !self.stderr.contains(part) && !self.stdout.contains(part),
            "{self:#?}"
        );
        self
    }

    #[track_caller]
    pub(crate) fn shows(self, part: &str) -> Self {
        assert!(self.stdout.contains(part), "no {part:?} in {self:#?}");
        self
    }

    /// Compares the lines of stdout, in any order, with the sorted `expected`.
    #[track_caller]
    pub(crate) fn prints_lines(self, expected: &[&str]) -> Self {
        let mut lines = Vec::from_iter(self.stdout.lines());
        lines.sort_unstable();
        assert_eq!(lines, expected, "{self:#?}");
        self
    }

    /// It succeeded, printed `expected`, and had nothing to add.
    #[track_caller]
    pub(crate) fn answers(self, expected: &str) {
        assert_eq!(self.exits(0).prints(expected).stderr, "");
    }

    /// It failed, printed no result, and said why.
    #[track_caller]
    pub(crate) fn fails(self, status: i32, reason: &str) -> Self {
        self.exits(status)
            .prints("")
            .says(reason)
            .never_says("No minions matched")
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
