//! `state.apply` on Python minions.

use std::fs;

use crate::support::{Impostor, Master, Minion, Python, repo_path};

const STATES: &str = "\
{% set out = opts.root_dir ~ '/out' %}
config:
  file.managed:
    - name: {{ out }}/app.conf
    - source: salt://app/app.conf
    - template: jinja
    - makedirs: True
binary:
  file.managed:
    - name: {{ out }}/blob
    - source: salt://app/blob
tree:
  file.recurse:
    - name: {{ out }}/tree
    - source: salt://app/tree
";

#[test]
#[ignore = "needs Python Salt"]
fn python_minions_apply_their_states() {
    let master = Master::new("");
    let blob = Vec::from_iter((0..5_000_000_u32).map(|n| (n % 251) as u8));
    master.give_all("port: {{ 8000 + grains.id | length }}");
    master.write("files/top.sls", "base: {'*': [app]}");
    master.write("files/app/init.sls", STATES);
    master.write(
        "files/app/app.conf",
        "{{ salt['own.word']() }} {{ pillar.port }}\n",
    );
    master.write(
        "files/_modules/own.py",
        "def word():\n    return 'listen'\n",
    );
    master.write("files/app/blob", &blob);
    master.write("files/app/tree/a/é b.txt", "leaf");
    let _daemon = master.start();
    let minions = [(Python::Salt3006, "old"), (Python::Salt3008, "new")]
        .map(|(python, id)| Minion::enrolled(&master, python, id, ""));
    minions.iter().for_each(Minion::wait_until_ready);

    master
        .run(&["*", "state.apply", "test=True"])
        .exits(0)
        .shows("      Result: None\n")
        .shows("Summary for old\n");
    assert!(!minions[0].path("out").exists());
    master
        .run(&["*", "state.apply"])
        .exits(0)
        .shows("Succeeded: 3 (changed=3)\n");
    for minion in &minions {
        assert_eq!(
            fs::read_to_string(minion.path("out/app.conf")).unwrap(),
            "listen 8003\n"
        );
        assert!(fs::read(minion.path("out/blob")).unwrap() == blob);
        assert_eq!(
            fs::read_to_string(minion.path("out/tree/a/é b.txt")).unwrap(),
            "leaf"
        );
    }
    master
        .run(&["old", "state.apply", "--state-verbose=False"])
        .exits(0)
        .shows("Succeeded: 3\n")
        .never_says("Function:");

    master.give_all("port: {{ no }}");
    master
        .run(&["*", "state.apply"])
        .exits(1)
        .shows("Data failed to compile")
        .shows("Rendering SLS 'all' failed");
}

#[test]
#[ignore = "needs Python Salt"]
fn a_state_run_prints_as_in_salt() {
    let master = Master::new("");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let mut jobs = web.subscribe(&master);
    let file = repo_path("tests/data/pillar/state-run.json")
        .display()
        .to_string();
    let modes = ["full", "terse", "mixed", "changes", "full_id", "terse_id"];
    for (mode, verbose) in modes
        .map(|mode| (mode, "True"))
        .into_iter()
        .chain([("full", "False")])
    {
        let flags = [
            format!("--state-output={mode}"),
            format!("--state-verbose={verbose}"),
        ];
        let client = master.spawn(&["web1", "state.apply", &flags[0], &flags[1]]);
        let job = web.job(&mut jobs, "state.apply");
        let jid = job.view().get("jid").unwrap().as_str().unwrap();
        let result = fs::read_to_string(&file).unwrap();
        web.ask(
            "_return",
            &format!(
                "{{jid: '{jid}', fun: state.apply, out: highstate, retcode: 2, return: {result}}}"
            ),
        );
        let theirs = Python::Salt3008
            .script("print_states.py", &[&file, mode, verbose])
            .stdout;
        client.finish().exits(1).prints(theirs.trim_end());
    }
}
