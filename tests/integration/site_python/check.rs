//! What `salt-rs check` says about Python.

use super::master_with;
use crate::support::{Layout, Master, Python, packed};

fn write_site(master: &Master) {
    master.set("reactor: [{'site/*': [salt://react.sls]}]");
    master.write("files/react.sls", "{}\n");
    master.write("files/deploy.sls", "step:\n  salt.state:\n    - tgt: '*'\n");
    master.write("files/_runners/notes.py", "");
    master.write("pillars/top.sls", "base: {'*': [sum]}\n");
    master.write("pillars/sum.sls", "a: 1\nb: {{ salt['test.fib'](6)[0] }}\n");
    master.enrol(
        Layout::Salt3008,
        &[("web1".into(), packed("os: Debian"), packed("{a: 1, b: 8}"))],
    );
}

#[test]
#[ignore = "needs Python Salt"]
fn it_names_what_runs_in_python_and_why() {
    let master = master_with(Python::Salt3008, "");
    write_site(&master);
    let report = master.run(&["check"]).exits(0).shows("Salt 3008");
    let report = report.shows("reactor").shows("salt://_runners/notes.py");
    let report = report.shows("salt://deploy.sls, line 2");
    report.shows("sum.sls").shows("line 2").shows("test.fib");
}

#[test]
#[ignore = "needs Python Salt"]
fn it_names_the_modules_that_salt_lacks() {
    let master = master_with(
        Python::Salt3008,
        "engines: [absent]\nreactor: [{a: [salt://gone.sls]}]",
    );
    master
        .run(&["check"])
        .exits(1)
        .shows("absent")
        .shows("there is no salt://gone.sls");
}

#[test]
fn with_no_python_it_names_what_needs_one() {
    let master = Master::new("python_salt: False");
    write_site(&master);
    let report = master.run(&["check"]).exits(1).shows("needs Python Salt");
    report.shows("reactor").shows("salt://deploy.sls, line 2");
}
