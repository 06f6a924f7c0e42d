//! One site, with one config, under Salt's master and under ours.

use std::net::TcpStream;

use serde_json::{Value, json};

use super::{comes_to_hold, master_with};
use crate::support::{Master, Minion, Process, Python, Repositories, Run, eventually, free_port};

const SETTINGS: &str = "
ext_pillar: [{inventory: r1}]
reactor: [{'salt/netapi/hook/deploy': [salt://react.sls]}]
engines: [greeter]
netapi_enable_clients: [local, local_async, runner, runner_async, wheel]
external_auth:
  site:
    admin: ['.*', '@runner', '@wheel']
    watchers%: [{'web*': [test.ping]}]
";

const STATES: [(&str, &str); 3] = [
    (
        "motd.sls",
        "{{ pillar['rack'] }}: test.succeed_with_changes\n",
    ),
    (
        "deploy.sls",
        "roll out:\n  salt.state: [{tgt: 'rack:r1-*'}, {tgt_type: pillar}, {sls: motd}]\n",
    ),
    (
        "react.sls",
        "announce:\n  local.event.send:\n    - tgt: {{ data['post']['to'] }}\n    - arg: [site/deployed]\n",
    ),
];

const MODULES: [(&str, &str); 3] = [
    (
        "pillar/inventory.py",
        "def ext_pillar(minion_id, pillar, rack):\n    return {'rack': f'{rack}-{minion_id}'}\n",
    ),
    (
        "auth/site.py",
        "def auth(username, password):\n    return password == 'hunter2'\n\
         def groups(username, *_, **__):\n    return ['watchers'] if username == 'guest' else []\n",
    ),
    (
        "engines/greeter.py",
        "import salt.utils.event\n\
         def start():\n    \
         bus = salt.utils.event.get_master_event(__opts__, __opts__['sock_dir'], listen=True)\n    \
         with open(__opts__['root_dir'] + '/heard', 'w', buffering=1) as file:\n        \
         for event in bus.iter_events(tag='site/', full=True):\n            \
         print(event['tag'], event['data']['id'], file=file)\n",
    ),
];

struct Site {
    python: Python,
    master: Master,
    api_port: u16,
    _remotes: Repositories,
}

impl Site {
    fn new(python: Python) -> Self {
        let remotes = Repositories::new();
        remotes.commit("states", "master", &STATES);
        let master = master_with(python, SETTINGS);
        let api_port = free_port();
        master
            .set(&remotes.fill_in("fileserver_backend: [gitfs]\ngitfs_remotes: [URL/states]"))
            .set(&format!(
                "rest_cherrypy: {{host: 127.0.0.1, port: {api_port}, disable_ssl: True}}"
            ));
        for (name, text) in MODULES {
            master.write(&format!("ext/{name}"), text);
        }
        Self {
            python,
            master,
            api_port,
            _remotes: remotes,
        }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.api_port)
    }

    fn pepper(&self, user: &str, line: &str) -> Run {
        let mut pepper = Python::Helpers.program("pepper");
        pepper.env("HOME", self.master.path(""));
        pepper.args([
            "-u",
            &self.url(),
            "-a",
            "site",
            "--username",
            user,
            "--password",
            "hunter2",
        ]);
        Run::of(pepper.args(line.split(' ')))
    }

    /// Uses all of the site, under whichever master is running.
    fn results(&self) -> Value {
        let (python, master) = (self.python, &self.master);
        // The last one's children may still have the port.
        eventually(|| TcpStream::connect(("127.0.0.1", self.api_port)).ok());
        let _api = Process::start(python.program("salt-api").arg("-c").arg(master.path("")));
        eventually(|| TcpStream::connect(("127.0.0.1", self.api_port)).err());
        let ping = || python.run("salt", master, "web1 test.ping");
        eventually(|| Some(ping()).filter(|run| !run.stdout.contains("true")));

        let results = Python::Helpers.script("api.py", &[&self.url()]).json();
        comes_to_hold(&master.path("heard"), "site/deployed web1");
        std::fs::remove_file(master.path("heard")).unwrap();
        self.pepper("guest", "web1 test.ping")
            .exits(0)
            .shows("true");
        self.pepper("admin", "--client=runner test.arg a")
            .exits(0)
            .shows("args");
        assert_ne!(self.pepper("guest", "web1 cmd.run id").status, Some(0));
        results
    }
}

fn expected() -> Value {
    json!({
        "wrong password": 401,
        "ping": {"web1": true},
        "pillar": {"web1": "r1-web1"},
        "job": {"web1": "later"},
        "runner's job": ["base"],
        "orchestration": [true, ["r1-web1"]],
        "keys": ["web1"],
        "for SaltGUI": [],
        "guest's ping": {"web1": true},
        "guest's command": "refused",
        "guest's runner": "refused",
        "guest's wheel": "refused",
        "events without a token": 401,
        "hook without a token": 401,
        "event from the hook": "web1",
        "token after logout": "refused",
    })
}

#[test]
#[ignore = "needs Python Salt"]
fn a_site_goes_across_and_back_with_the_same_results() {
    let python = Python::Salt3008;
    let site = Site::new(python);
    let mut minion = Minion::accepted(&site.master, None, "web1", &python.as_child());
    let salts = python.start_master(&site.master);
    minion.start();
    assert_eq!(site.results(), expected());
    drop(salts);
    // Its workers hold the ports for a moment after its first process has ended.
    for port in [site.master.publish_port, site.master.request_port] {
        eventually(|| TcpStream::connect(("127.0.0.1", port)).ok());
    }

    let ours = site.master.start();
    assert_eq!(site.results(), expected());
    ours.stop().never_says("hunter2");

    let _salts = python.start_master(&site.master);
    assert_eq!(site.results(), expected());
}

fn works_on_sqlite(python: Python) {
    let site = Site::new(python);
    site.master.set("cache: sqlite");
    let _daemon = site.master.start();
    let _minion = Minion::ours(&site.master, "web1", &python.as_child());
    assert_eq!(site.results(), expected());
}

#[test]
#[ignore = "needs Python Salt"]
fn a_3006_site_works_on_sqlite() {
    works_on_sqlite(Python::Salt3006);
}

#[test]
#[ignore = "needs Python Salt"]
fn a_3007_site_works_on_sqlite() {
    works_on_sqlite(Python::Salt3007);
}
