//! `nodegroups`: the names of the nodegroups that the minion is in.

use salt_rs_model::{Config, ConfigError, Map, Pack, Packed, Value};
use salt_rs_targeting::{TargetKind, Verdict};

use super::{ExtPillar, LoadFailure, SETTING, bind};
use crate::session::Session;

#[derive(Debug, thiserror::Error)]
pub(crate) enum NodegroupError {
    #[error("the nodegroup '{name}': {cause}")]
    Invalid { name: String, cause: String },
    #[error("salt-rs does not support the nodegroup '{0}' here, because it rests on pillar")]
    RestsOnPillar(String),
}

struct Nodegroups {
    key: String,
}

pub(super) fn new(config: &Config, arguments: &Value) -> Result<Box<dyn ExtPillar>, ConfigError> {
    let key = bind(config, &["pillar_name"], arguments)?.nonempty_text("pillar_name");
    let key = key.map_err(|error| config.error(SETTING, error))?;
    Ok(Box::new(Nodegroups {
        key: key.unwrap_or_else(|| "nodegroups".into()),
    }))
}

impl ExtPillar for Nodegroups {
    fn load(&self, session: &Session) -> Result<Map, LoadFailure> {
        let names = among(session, |_| true)?;
        Ok(Map::default().with(&self.key, Value::from_iter(names)))
    }
}

/// The `wanted` nodegroups that the minion is in by the grains of its request, in the order of the config.
pub(super) fn among(
    session: &Session,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<&str>, NodegroupError> {
    let parser = &session.settings.parser;
    let grains = (session.request.grains.packed()).unwrap_or_else(|_| Packed::empty_map());
    let mut names = Vec::new();
    for name in parser.nodegroup_names().filter(|name| wanted(name)) {
        let verdict = parser
            .parse(TargetKind::Nodegroup, name)
            .and_then(|target| target.verdict_on(&session.request.id, Some(grains.view()), None));
        match verdict {
            Ok(Verdict::Yes) => names.push(name),
            Ok(Verdict::No) => {}
            Ok(Verdict::Unknown) => return Err(NodegroupError::RestsOnPillar(name.into())),
            Err(error) => {
                return Err(NodegroupError::Invalid {
                    name: name.into(),
                    cause: error.cause(),
                });
            }
        }
    }
    Ok(names)
}
