//! `opts`: the config, as a template sees it.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::Object;
use salt_rs_model::{self as model, Map};

use super::{Globals, problem, values};

/// The settings that a Salt master has even when its config leaves them out.
const WITH_DEFAULTS: &str = include_str!("salt_settings.txt");

#[derive(Debug)]
pub(super) struct Opts(Arc<Globals>);

pub(super) fn of(globals: &Arc<Globals>) -> Value {
    Value::from_object(Opts(globals.clone()))
}

impl Opts {
    fn setting(&self, name: &str) -> Option<model::Value> {
        let session = &self.0.session;
        let (config, roots) = (&session.settings.config, &session.settings.roots);
        let text = |path: &std::path::Path| model::Value::from(path.to_string_lossy().into_owned());
        let folders = |name: &str| {
            model::Value::from_iter(roots.folders(name).iter().map(|folder| text(folder)))
        };
        Some(match name {
            "id" | "minion_id" => session.order.id.as_str().into(),
            "saltenv" => session.order.saltenv.clone().into(),
            "pillarenv" => session.scope.pillarenv.clone().into(),
            "file_client" => "local".into(),
            "conf_file" => text(config.main_file()),
            "config_dir" => text(config.main_file().parent()?),
            "pillar_roots" => Map::from_iter(
                session
                    .scope
                    .known
                    .iter()
                    .map(|name| (name.as_str(), folders(name)))
                    .filter(|(_, own)| own.is_truthy()),
            )
            .into(),
            "nodegroups" => config
                .value(name)
                .cloned()
                .unwrap_or_else(|| Map::default().into()),
            _ => config.value(name)?.clone(),
        })
    }
}

impl Object for Opts {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "grains" => Some(self.0.grains.clone()),
            name => match self.setting(name) {
                Some(setting) => Some(values::frozen(values::from_data(&setting))),
                // To call it missing would silently give the template's own default.
                None if name.starts_with("__") || WITH_DEFAULTS.split_whitespace().any(|known| known == name) => {
                    Some(problem(format!("salt-rs does not know Salt's default for opts['{name}']; set it in the config")).into())
                }
                None => None,
            },
        }
    }

    fn enumerate(self: &Arc<Self>) -> minijinja::value::Enumerator {
        minijinja::value::Enumerator::NonEnumerable
    }
}
