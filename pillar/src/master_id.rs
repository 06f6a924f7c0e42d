//! The id that a Salt master gives itself, which its execution functions take for their own.

use salt_rs_model::{Config, ConfigError, text};

/// The master's id. This blocks, because it may ask DNS.
pub fn of(config: &Config) -> Result<String, ConfigError> {
    let given = config.text("id")?.filter(|id| !id.is_empty());
    let mut id = match &given {
        Some(id) => id.clone(),
        None => of_local_minion(config)?.unwrap_or_else(qualified_host_name),
    };
    if let Some(domain) = config
        .text("append_domain")?
        .filter(|domain| !id.ends_with(domain) && !id.ends_with('.'))
    {
        id = format!("{id}.{domain}");
    }
    Ok(if given.is_some() { id } else { id + "_master" })
}

/// The id that a minion on the same host has saved.
fn of_local_minion(config: &Config) -> Result<Option<String>, ConfigError> {
    if config.flag("minion_id_caching")? == Some(false) {
        return Ok(None);
    }
    let path = config.root_dir()?.join("etc/salt/minion_id");
    let saved = match text::read(&path) {
        Err(error) if salt_rs_roots::is_absence(&error) => return Ok(None),
        read => read.map_err(|error| config.error("id", format!("{}: {error}", path.display())))?,
    };
    let id = saved.lines().next().unwrap_or_default().trim();
    Ok((!matches!(id, "" | "localhost")).then(|| id.into()))
}

fn qualified_host_name() -> String {
    let name = dns_lookup::get_hostname().unwrap_or_else(|_| "localhost".into());
    let address = dns_lookup::lookup_host(&name)
        .ok()
        .and_then(|mut addresses| addresses.next());
    let qualified = address.and_then(|address| dns_lookup::lookup_addr(&address).ok());
    qualified
        .filter(|found| !found.starts_with("localhost") && !found.starts_with("ip6-"))
        .unwrap_or(name)
}
