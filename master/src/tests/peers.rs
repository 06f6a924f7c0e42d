//! Jobs that minions publish.

use salt_rs_model::{Fields, Jid, Packed, python, yaml};

use super::support::{TestMaster, TestMinion, WORK, pass_seconds};
use crate::jobs::store::JobStore;

async fn publish(minion: &TestMinion, function: &str, kind: &str, target: &str) -> Packed {
    let load = Fields::new()
        .with("fun", function)
        .with("arg", yaml::load("['0']").unwrap())
        .with("tgt", target)
        .with("tgt_type", kind);
    minion.request("minion_pub", load).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn only_the_minion_that_published_a_job_reads_its_returns() {
    let master = TestMaster::start("peer: {'web1$': [ca: ['.*']]}").await;
    let web = master.enrol("web1", "{}").await;
    let ca = master.enrol("ca", "{}").await;
    let answer = publish(&web, WORK, "glob", "ca").await;
    assert_eq!(
        python::repr(answer.view().get("minions").unwrap()),
        "['ca']"
    );
    pass_seconds(1).await;
    assert_eq!(ca.runs_of(WORK).len(), 1);

    let jid = Jid::new(answer.view().text("jid").unwrap()).unwrap();
    let load = master.job_store.load(&jid).await.unwrap().unwrap();
    assert_eq!(load.view().text("user"), Some("minion:web1"));
    assert_eq!(load.view().text("id"), Some("web1"));
    let returns = async |minion: &TestMinion| {
        let answer = minion
            .request("pub_ret", Fields::new().with("jid", &jid))
            .await;
        python::repr(answer.unwrap().view())
    };
    assert_eq!(returns(&web).await, "{'ca': {'ret': {}}}");
    assert_eq!(returns(&ca).await, "{}");
}

#[tokio::test(start_paused = true)]
async fn what_the_rules_refuse_is_sent_to_nobody() {
    let master = TestMaster::start(&format!("peer: {{'web1$': [ca: [{WORK}]]}}")).await;
    let web = master.enrol("web1", "{}").await;
    let ca = master.enrol("ca", "{}").await;
    for (sender, function, kind, target) in [
        (&ca, WORK, "glob", "ca"),
        (&web, WORK, "glob", "*"),
        (&web, "cmd.run", "glob", "ca"),
        (&web, &format!("{WORK},cmd.run"), "glob", "ca"),
        // Whether or not they match, these must not get another answer.
        (&web, WORK, "compound", "ca or I@password:a*"),
        (&web, WORK, "compound", "ca and not J@password:a"),
    ] {
        let answer = publish(sender, function, kind, target).await;
        assert_eq!(python::repr(answer.view()), "{}", "{function} on {target}");
    }
    assert!(master.job_store.jids().await.unwrap().is_empty());
    let exact = publish(&web, WORK, "compound", "ca and not I@password:a").await;
    assert!(exact.view().get("jid").is_some());
}
