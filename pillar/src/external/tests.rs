use std::sync::Arc;

use salt_rs_model::{MinionId, yaml};
use salt_rs_roots::MemorySource;

use super::command::CommandError;
use super::*;
use crate::settings::Settings;
use crate::{Compiler, PillarError, PillarRequest};

/// A source that gives YAML, with `%s` for the minion's id.
enum InMemory {
    Gives(&'static str),
    FailsAfter(&'static str),
    TimesOutAfter(&'static str),
}

impl ExtPillar for InMemory {
    fn load(&self, session: &Session) -> Result<Map, LoadFailure> {
        match self {
            Self::Gives(data) => Ok(map(&data.replace("%s", session.request.id.as_str()))),
            Self::FailsAfter(data) => Err(LoadFailure {
                error: CommandError::Exited(3).into(),
                data: PartialData::Usable(map(data)),
            }),
            Self::TimesOutAfter(data) => Err(LoadFailure {
                error: session.deadline.error().into(),
                data: PartialData::Truncated(map(data)),
            }),
        }
    }
}

fn map(text: &str) -> Map {
    yaml::load(text).unwrap().as_map().unwrap().clone()
}

fn config(text: &str) -> Config {
    let mut config = Config::default();
    for (name, value) in map(text) {
        config.set(name.as_str().unwrap(), value);
    }
    config
}

/// The pillar of `web1`, from one SLS file and `sources`.
fn compile(settings: &str, sources: Vec<InMemory>) -> Result<Value, PillarError> {
    let files = MemorySource::default();
    files.write("base", "top.sls", "base: {'*': [web]}");
    files.write(
        "base",
        "web.sls",
        "port: 80\nseen: {{ pillar.get('host', 'nothing') }}",
    );
    let mut settings = Settings::from_config(&config(settings)).unwrap();
    settings.files = Arc::new(files);
    for source in sources {
        settings
            .external
            .push(Step::Own("memory", Box::new(source)));
    }
    let request = PillarRequest::new(MinionId::new("web1").unwrap(), Map::default());
    let pillar = Compiler::with_settings(settings).compile(request)?;
    Ok(pillar.view().into())
}

#[test]
fn sources_outrank_files_and_a_later_one_wins() {
    let sources = vec![
        InMemory::Gives("{port: 81, host: other}"),
        InMemory::Gives("host: %s"),
    ];
    let expected = map("{port: 81, seen: nothing, host: web1}");
    assert_eq!(compile("{}", sources).unwrap(), expected.into());
}

#[test]
fn with_ext_pillar_first_files_see_the_sources_and_outrank_them() {
    let sources = vec![InMemory::Gives("{port: 81, host: %s}")];
    let expected = map("{port: 80, host: web1, seen: web1}");
    assert_eq!(
        compile("ext_pillar_first: True", sources).unwrap(),
        expected.into()
    );
}

#[test]
fn a_failure_is_named_and_loses_neither_other_sources_nor_guards() {
    let sources = vec![
        InMemory::FailsAfter("usable: 1"),
        InMemory::TimesOutAfter("{truncated: 1, minion_blackout: True}"),
        InMemory::Gives("later: 1"),
    ];
    let error = compile("{}", sources).unwrap_err();
    let details = Vec::from_iter(error.details());
    assert_eq!(details.len(), 2);
    assert!(
        details[0].ends_with("1 (memory): it exited with 3"),
        "{error}"
    );
    assert!(details[1].ends_with("(pillar_timeout)"), "{error}");

    let mut pillar = error.for_minion();
    assert!(pillar.remove(&"_errors".into()).is_some());
    let expected = "{port: 80, seen: nothing, usable: 1, later: 1, minion_blackout: True}";
    assert_eq!(pillar, map(expected));
}

#[test]
fn a_name_is_constructed_excluded_ignored_or_left_to_python() {
    let entries = "[cmd_yaml: a, mysql: [], s3: b, ldap: c, vault: d, cmd_json: {command: e}]";
    let settings = format!(
        "{{ext_pillar: {entries}, exclude_ext_pillar: [vault], ignore_unsupported: [ext_pillar.s3]}}"
    );
    let configured = from_config(&config(&settings)).unwrap();
    assert!(matches!(
        &configured.sources[..],
        [Step::Own("cmd_yaml", _), Step::Python(both), Step::Own("cmd_json", _)] if both.len() == 2
    ));
    assert_eq!(configured.not_in_rust, ["mysql", "ldap"]);
    assert_eq!(configured.entries.len(), 4);

    assert!(from_config(&config("ext_pillar: [cmd_json: [a, b]]")).is_err());
}
