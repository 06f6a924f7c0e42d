//! `config.get`.

use salt_rs_model::{Fields, Pack, Value};
use salt_rs_settings::{Role, class_of};
use salt_rs_targeting::follow_path;

use super::{Call, Failure, Function, Outcome, function, reply};

pub(super) const FUNCTIONS: &[Function] = &[function(
    "config.get",
    "key default? delimiter?",
    "The value at a path in the first of the config, grains and pillar that has it.",
    get,
)];

fn get(call: &Call<'_>) -> Outcome {
    let key = call.args.required_text("key")?;
    let delimiter = call.args.delimiter()?;
    let name = key.split(&delimiter).next().unwrap_or_default();
    let setting = setting(call, name)?;
    if setting.is_none() && class_of(name, Role::Minion).is_some() {
        return Err(Failure::NeedsPython(format!(
            "salt-rs does not know Salt's default for {name}"
        )));
    }
    let config = Fields::new()
        .with_some(name, setting)
        .packed()
        .map_err(Failure::failed)?;
    let grains = call.minion.grains();
    let mut found = [config.view(), grains.view()]
        .into_iter()
        .find_map(|place| follow_path(place, &key, &delimiter))
        .map(Value::from);
    if found.is_none() {
        let pillar = call.source.pillar()?;
        let mut places = [Some(pillar.view()), pillar.view().get("master")].into_iter();
        found = places
            .find_map(|place| follow_path(place?, &key, &delimiter))
            .map(Value::from);
    }
    match found {
        Some(Value::Str(text)) if text.starts_with("sdb://") => Err(Failure::NeedsPython(
            "salt-rs does not look up sdb://".into(),
        )),
        Some(value) => reply(value),
        None => reply(
            call.args
                .given("default")
                .cloned()
                .unwrap_or_else(|| "".into()),
        ),
    }
}

/// Paths are given as they are used, under `root_dir`.
fn setting(call: &Call<'_>, name: &str) -> Result<Option<Value>, Failure> {
    let config = &call.minion.config;
    let settings = &call.minion.settings;
    let path = match name {
        "cachedir" => settings.cachedir.clone(),
        "conf_file" => config.main_file().into(),
        "pki_dir" => settings.pki_dir.clone(),
        "root_dir" => config
            .root_dir()
            .map_err(Failure::failed)?
            .components()
            .collect(),
        "id" => return Ok(Some(call.minion.id().as_str().into())),
        "saltenv" => return Ok(Some(settings.saltenv.clone().into())),
        "pillarenv" => return Ok(Some(settings.pillarenv.clone().into())),
        "master" => {
            return Ok(Some(
                config.value(name).cloned().unwrap_or_else(|| "salt".into()),
            ));
        }
        _ => return Ok(config.value(name).cloned()),
    };
    Ok(Some(path.display().to_string().into()))
}
