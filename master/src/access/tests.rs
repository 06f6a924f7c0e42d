use std::sync::LazyLock;

use salt_rs_model::{MinionId, yaml};

use super::*;

fn access(settings: &str) -> Result<Access, ConfigError> {
    let mut config = Config::default();
    for (name, value) in yaml::load(settings).unwrap().as_map().unwrap().iter() {
        config.set(name.as_str().unwrap(), value.clone());
    }
    Access::from_config(&config)
}

fn user(name: &str) -> Principal {
    Principal::LocalUser(LocalUser::new(u32::MAX - 1, name.into()))
}

fn root(sudo_user: Option<&str>) -> Principal {
    Principal::LocalUser(LocalUser::new(0, "root".into()).through_sudo(sudo_user.map(String::from)))
}

fn minion(id: &str) -> Principal {
    Principal::Minion(MinionId::new(id).unwrap())
}

/// Where `calls` are allowed, such as `web*|db* & web*`. They are YAML: a list with a list for each,
/// of the function and its arguments.
fn decide(access: &Access, principal: &Principal, calls: &str) -> Result<String, Reason> {
    let calls = yaml::load(calls).unwrap();
    let calls = Vec::from_iter(calls.members().iter().map(|call| {
        let (name, arguments) = call.members().split_first().unwrap();
        let arguments = arguments.iter().map(|one: &Value| one.pack().unwrap());
        (name.as_str().unwrap(), Vec::from_iter(arguments))
    }));
    let action = Action::SendJob {
        target: String::new(),
        calls: Vec::from_iter(calls.iter().map(|(function, arguments)| Invocation {
            function,
            arguments,
        })),
        has_powerful_options: false,
    };
    let bounds = access.decide(principal, &action)?;
    Ok(Vec::from_iter(bounds.iter().map(|targets| targets.join("|"))).join(" & "))
}

fn bare(name: &str) -> MasterCall<'_> {
    static NONE: LazyLock<Map> = LazyLock::new(Map::default);
    MasterCall {
        name,
        positional: &[],
        keywords: &NONE,
    }
}

const NO_RULE: Result<String, Reason> = Err(Reason::NoRule("publisher_acl"));
const ANYWHERE: Result<String, Reason> = Ok(String::new());

#[test]
fn a_function_is_a_regex_that_is_anchored_at_its_start() {
    let access = access("publisher_acl: {al: [test.ping, 'pkg\\..*$', '*']}").unwrap();
    for (call, expected) in [
        ("[[test.ping]]", ANYWHERE),
        ("[[test.ping_more]]", ANYWHERE),
        ("[[pkg.install, vim]]", ANYWHERE),
        ("[[mytest.ping]]", NO_RULE),
        ("[[cmd.run, id]]", NO_RULE),
        ("[[saltutil.find_job, '1']]", ANYWHERE),
    ] {
        assert_eq!(decide(&access, &user("al"), call), expected, "{call}");
    }
    assert_eq!(
        decide(&access, &user("bo"), "[[saltutil.find_job]]"),
        NO_RULE
    );
}

#[test]
fn every_function_of_a_list_must_be_allowed_with_its_own_arguments() {
    let rules =
        "publisher_acl: {al: [test.ping, 'web*': [test.echo: {args: [hi$]}], 'db*': [test.echo]]}";
    let access = access(rules).unwrap();
    for (calls, expected) in [
        ("[[test.ping], [cmd.run, id]]", NO_RULE),
        ("[[saltutil.find_job, '1'], [cmd.run, id]]", NO_RULE),
        ("[[test.ping], [test.echo, hi]]", Ok("web*|db*".into())),
        (
            "[[test.echo, hi], [test.echo, other]]",
            Ok("web*|db* & db*".into()),
        ),
    ] {
        assert_eq!(decide(&access, &user("al"), calls), expected, "{calls}");
    }
}

#[test]
fn arguments_are_matched_as_the_minion_will_read_them() {
    let rule = "cmd.run: {args: ['cwd=/tmp$|uptime$', null], kwargs: {runas: 'web$'}}";
    let access = access(&format!("publisher_acl: {{al: ['*': [{rule}]]}}")).unwrap();
    let keywords = |user| format!("{{__kwarg__: true, runas: {user}}}");
    for (arguments, expected) in [
        (format!("uptime, 1, {}", keywords("web")), ANYWHERE),
        ("uptime, 1, runas=web".into(), ANYWHERE),
        (format!("uptime, {}", keywords("web")), NO_RULE),
        ("uptime, 1".into(), NO_RULE),
        // The first is a keyword, so the command would be the second.
        ("cwd=/tmp, id, 1, runas=web".into(), NO_RULE),
        // The later of two wins, wherever they stand.
        (
            format!("uptime, 1, {}, runas=root", keywords("web")),
            NO_RULE,
        ),
        (
            format!("{}, uptime, 1, {}", keywords("web"), keywords("root")),
            NO_RULE,
        ),
        ("uptime, 1, {runas: web}".into(), NO_RULE),
        ("uptime, ²=x, runas=web".into(), NO_RULE),
    ] {
        let call = format!("[[cmd.run, {arguments}]]");
        assert_eq!(decide(&access, &user("al"), &call), expected, "{call}");
    }
}

#[test]
fn the_configured_key_is_the_pattern_and_never_the_name() {
    let access = access("publisher_acl: {alice: [a.a], 'dev*': [b.b], 'ops\\d+': [c.c]}").unwrap();
    for (name, function, expected) in [
        ("alice", "a.a", ANYWHERE),
        ("a*", "a.a", NO_RULE),
        (".*", "a.a", NO_RULE),
        ("alice2", "a.a", NO_RULE),
        ("devon", "b.b", ANYWHERE),
        ("ops12", "c.c", ANYWHERE),
        ("ops12x", "c.c", NO_RULE),
    ] {
        assert_eq!(
            decide(&access, &user(name), &format!("[[{function}]]")),
            expected,
            "{name}"
        );
    }
}

#[test]
fn a_publisher_may_only_publish() {
    let access =
        access("publisher_acl: {al: ['.*', '@runner', '@wheel', '@key': ['.*']]}").unwrap();
    for action in [
        Action::CallRunner(bare("jobs.list_jobs")),
        Action::CallWheel(bare("key.accept")),
        Action::Administer("fire an event"),
    ] {
        assert_eq!(
            access.decide(&user("al"), &action),
            Err(Reason::NotAdministrator)
        );
        assert_eq!(access.decide(&root(None), &action), Ok(Bounds::new()));
    }
}

#[test]
fn executors_and_a_returners_settings_need_the_right_to_run_commands() {
    let access =
        access("publisher_acl: {al: [test.ping], bo: [test.ping, 'web*': [cmd.run]]}").unwrap();
    let action = Action::SendJob {
        target: String::new(),
        calls: vec![Invocation {
            function: "test.ping",
            arguments: &[],
        }],
        has_powerful_options: true,
    };
    assert_eq!(
        access.decide(&user("al"), &action),
        Err(Reason::PowerfulOptions)
    );
    assert_eq!(
        access.decide(&user("bo"), &action),
        Ok(vec![vec!["web*".into()]])
    );
}

#[test]
fn a_claim_of_sudo_only_ever_restricts() {
    let rules = "publisher_acl: {al: [test.ping]}";
    assert_eq!(
        decide(&access(rules).unwrap(), &root(Some("bo")), "[[cmd.run]]"),
        ANYWHERE
    );
    let bound = access(&format!("{{{rules}, sudo_acl: true}}")).unwrap();
    assert_eq!(decide(&bound, &root(Some("al")), "[[test.ping]]"), ANYWHERE);
    assert_eq!(decide(&bound, &root(Some("al")), "[[cmd.run]]"), NO_RULE);
    assert_eq!(decide(&bound, &root(None), "[[cmd.run]]"), ANYWHERE);

    let poser = LocalUser::new(u32::MAX - 1, "bo".into()).through_sudo(Some("al".into()));
    let poser = Principal::LocalUser(poser);
    assert_eq!(poser.name(), "bo");
    assert_eq!(decide(&bound, &poser, "[[test.ping]]"), NO_RULE);
}

#[test]
fn the_blacklist_binds_everyone_and_matches_whole_names() {
    let settings = "{publisher_acl: {'*': ['.*']}, peer: {'.*': ['.*']}, \
                    publisher_acl_blacklist: {users: [mallory, sudo_eve], modules: ['cmd.*', pkg]}}";
    let access = access(settings).unwrap();
    let runner = Principal::RunnerFor("al".into());
    for principal in [user("al"), root(None), minion("web1"), runner] {
        assert_eq!(decide(&access, &principal, "[[pkg.install]]"), ANYWHERE);
        assert_eq!(
            decide(&access, &principal, "[[test.ping], [cmd.run]]"),
            Err(Reason::Blacklisted)
        );
    }
    for principal in [user("mallory"), root(Some("eve"))] {
        assert_eq!(
            decide(&access, &principal, "[[test.ping]]"),
            Err(Reason::Blacklisted)
        );
    }
}

#[test]
fn a_blacklist_holds_when_it_is_malformed_or_its_regex_runs_away() {
    for bad in [
        "[cmd.run]",
        "{module: [cmd.run]}",
        "{users: [[al]]}",
        "{modules: ['cmd.(run']}",
    ] {
        assert!(
            access(&format!("publisher_acl_blacklist: {bad}")).is_err(),
            "{bad}"
        );
    }
    let access = access(r"publisher_acl_blacklist: {modules: ['(?=a)(a|aa)+\1b']}").unwrap();
    let call = format!("[[{}]]", "a".repeat(200));
    assert_eq!(
        decide(&access, &root(None), &call),
        Err(Reason::Blacklisted)
    );
}

#[test]
fn a_minion_has_the_rules_of_every_key_that_its_id_starts_with() {
    let settings = "{peer: {web: [test.ping], '.*': ['ca$': [x509.sign], 'pub.*']}, peer_run: {'db1$': [manage.up]}}";
    let access = access(settings).unwrap();
    assert_eq!(decide(&access, &minion("web10"), "[[test.ping]]"), ANYWHERE);
    assert_eq!(
        decide(&access, &minion("web10"), "[[x509.sign]]"),
        Ok("ca$".into())
    );
    for (call, reason) in [
        ("[[test.ping]]", Reason::NoRule("peer")),
        ("[[saltutil.find_job]]", Reason::NoRule("peer")),
        ("[[x509.sign], [publish.publish]]", Reason::Relaying),
    ] {
        assert_eq!(decide(&access, &minion("db1"), call), Err(reason), "{call}");
    }
    let may = |id, action| access.decide(&minion(id), &action).is_ok();
    assert!(may("db1", Action::CallRunner(bare("manage.up"))));
    assert!(!may("db10", Action::CallRunner(bare("manage.up"))));
    assert!(!may("db1", Action::CallRunner(bare("manage.down"))));
    assert!(!may("db1", Action::CallWheel(bare("manage.up"))));
    for arguments in [
        "['a:b*', pillar]",
        "['web* and I@a:b*', compound]",
        "[['J|@a|b'], compound]",
    ] {
        let arguments = yaml::load(arguments).unwrap();
        let call = MasterCall {
            positional: arguments.members(),
            ..bare("manage.up")
        };
        assert_eq!(
            access.decide(&minion("db1"), &Action::CallRunner(call)),
            Err(Reason::PillarPattern)
        );
    }
}

#[test]
fn a_malformed_rule_allows_nothing_and_is_named() {
    for rule in [
        "'*'",
        "5",
        "{'web*': [a.a], 'db*': [a.a]}",
        "{'web* and': [a.a]}",
        "{'*': [a.a: {arg: [x]}]}",
        "{'*': [a.a: {kwargs: {test: true}}]}",
        "{'*': [a.a: {args: ['(']}]}",
        "{a.a: {args: [x]}}",
    ] {
        let access = access(&format!("publisher_acl: {{al: [{rule}]}}")).unwrap();
        assert_eq!(
            decide(&access, &user("al"), "[[a.a, x, test=True]]"),
            NO_RULE,
            "{rule}"
        );
        assert!(!access.void_rules().is_empty(), "{rule}");
    }
}

#[test]
fn rules_that_allow_more_than_they_seem_to_are_named() {
    let named = |settings| {
        let access = access(settings).unwrap();
        Vec::from_iter(access.loose_rules().iter().map(ToString::to_string)).join("\n")
    };
    for (settings, expected) in [
        (
            "publisher_acl: {al: [cmd.run]}",
            "'cmd.run' also matches every function",
        ),
        (
            "publisher_acl: {al: ['a.a|b.b$']}",
            "also matches every function",
        ),
        ("publisher_acl: {al: ['pkg.*']}", r"write pkg\..*"),
        (
            "publisher_acl: {al: ['G@role:web': ['.*']]}",
            "rests on grains",
        ),
        (
            "{nodegroups: {w: 'G@a:b'}, peer: {'.*': ['N@w': ['.*']]}}",
            "rests on grains",
        ),
        (
            "publisher_acl: {al: ['*': ['.*': {args: [uptime]}]]}",
            "'uptime' also matches an argument",
        ),
        (
            "publisher_acl: {al: ['*': ['cmd.run$': {args: [id$]}]]}",
            "leaves other keywords free",
        ),
        ("peer: {web1: ['.*']}", "'web1' also matches every id"),
        ("peer_run: {'.*': [manage.up]}", "'manage.up' also matches"),
    ] {
        assert!(
            named(settings).contains(expected),
            "{settings}: {}",
            named(settings)
        );
    }
    assert_eq!(
        named(r"{publisher_acl: {al: ['web*': ['pkg\..*', 'a.a$']]}, peer: {'ca$': ['.*']}}"),
        ""
    );
}

fn external(access: &Access, name: &str, groups: &[&str]) -> Principal {
    Principal::External {
        name: name.into(),
        rules: access.external_rules("pam", name, groups),
    }
}

#[test]
fn an_external_user_has_the_rules_of_their_name_and_groups_or_else_those_of_everyone() {
    let rules = "external_auth: {pam: {^option: x, al: [a.a], 'ops%': [b.b], '*': [c.c]}, ldap: {bo: [a.a]}}";
    let allowed = |settings: &str, name, groups| {
        let access = access(settings).unwrap();
        let user = external(&access, name, groups);
        let may = |function: &&str| decide(&access, &user, &format!("[[{function}]]")).is_ok();
        Vec::from_iter(["a.a", "b.b", "c.c"].into_iter().filter(may)).join(" ")
    };
    assert_eq!(allowed(rules, "al", &["ops"]), "a.a b.b");
    assert_eq!(allowed(rules, "bo", &["ops"]), "b.b c.c");
    assert_eq!(
        allowed(&format!("{{{rules}, permissive_acl: true}}"), "al", &[]),
        "a.a c.c"
    );
    for name in ["a*", ".*", "ops%", "^option"] {
        assert_eq!(allowed(rules, name, &[]), "c.c", "{name}");
    }
}

#[test]
fn only_a_name_with_an_at_sign_allows_runners_and_wheel_functions() {
    let keywords = yaml::load("{match: web1}").unwrap();
    let accept = MasterCall {
        keywords: keywords.as_map().unwrap(),
        ..bare("key.accept")
    };
    let actions = [
        Action::CallRunner(bare("jobs.list_jobs")),
        Action::CallRunner(bare("manage.up")),
        Action::CallWheel(bare("key.accept")),
        Action::CallWheel(accept),
    ];
    for (rule, expected) in [
        ("'.*'", [false, false, false, false]),
        ("'@runner'", [true, true, false, false]),
        ("'@wheels'", [false, false, true, true]),
        ("'@jobs'", [true, false, false, false]),
        ("'@runner': [manage.up]", [false, true, false, false]),
        ("'@jobs': [list_jobs]", [true, false, false, false]),
        (
            "'@key': [accept: {kwargs: {match: 'web.$'}}]",
            [false, false, false, true],
        ),
    ] {
        let access = access(&format!("external_auth: {{pam: {{al: [{rule}]}}}}")).unwrap();
        let user = external(&access, "al", &[]);
        assert_eq!(
            actions
                .each_ref()
                .map(|action| access.decide(&user, action).is_ok()),
            expected,
            "{rule}"
        );
        assert_eq!(
            decide(&access, &user, "[[jobs.list_jobs]]").is_ok(),
            rule == "'.*'",
            "{rule}"
        );
    }
}
