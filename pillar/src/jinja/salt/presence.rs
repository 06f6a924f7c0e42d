//! Which execution functions Salt would have, for `'a.b' in salt` and `is defined`.

use salt_rs_model::Config;

use crate::jinja::{Result, problem};

/// An entry for each module of Salt 3006 to 3008, ending in `;`. One that every host loads has its
/// functions after it, with `?` on those that not every release has.
const MODULES: &str = include_str!("modules.txt");

/// Whether Salt would load `path`, which is a module or a function in one.
pub(super) fn exists(path: &str, config: &Config, is_masterless: bool) -> Result<bool> {
    if disabled_by(path, config)?.is_some() {
        return Ok(false);
    }
    let (module, function) = path.split_once('.').unwrap_or((path, ""));
    let entry = MODULES
        .split(';')
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == module).then_some(words));
    let known = match entry.map(Vec::from_iter) {
        None => Some(false),
        Some(functions) if functions.is_empty() => None,
        Some(functions) if function.is_empty() || functions.contains(&function) => Some(true),
        Some(functions) if functions.contains(&&*format!("{function}?")) => None,
        Some(_) => Some(false),
    };
    match known {
        Some(true) => Ok(true),
        Some(false) if !may_have_custom_modules(config, is_masterless)? => Ok(false),
        _ => Err(problem(format!(
            "salt-rs cannot tell whether Salt would load '{path}' on this host"
        ))),
    }
}

fn may_have_custom_modules(config: &Config, is_masterless: bool) -> Result<bool> {
    // Salt's default does not follow `cachedir`.
    let program = if is_masterless { "minion" } else { "master" };
    let usual = format!("/var/cache/salt/{program}/extmods");
    let synced = config.under_root_dir("extension_modules", &usual);
    let has_synced = match synced?.join("modules").read_dir() {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => !salt_rs_roots::is_absence(&error),
    };
    Ok(has_synced || !config.texts("module_dirs")?.is_empty())
}

/// The setting that keeps Salt from loading the module of `path`, if one does.
pub(super) fn disabled_by(path: &str, config: &Config) -> Result<Option<&'static str>> {
    let module = path.split('.').next().unwrap_or_default();
    // `disable_modules` goes by the name of the module's file.
    let file = match module {
        "cmd" => "cmdmod",
        "log" => "logmod",
        "random" => "mod_random",
        "sys" => "sysmod",
        other => other,
    };
    let allowed = config.texts("whitelist_modules")?;
    let disabled = config.texts("disable_modules")?;
    if disabled.iter().any(|name| name == file) {
        return Ok(Some("disable_modules"));
    }
    if !allowed.is_empty() && !allowed.iter().any(|name| name == module) {
        return Ok(Some("whitelist_modules"));
    }
    Ok(None)
}
