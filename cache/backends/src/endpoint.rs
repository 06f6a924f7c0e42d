//! The servers that a setting lists.

use std::fmt;
use std::net::Ipv6Addr;

use salt_rs_model::{Config, ConfigError, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Endpoint {
    /// Checks `host` and `port`. An endpoint appears in messages, so a URL with a password is
    /// refused.
    pub(crate) fn new(host: &str, port: u16) -> Option<Self> {
        let is_name = !host.is_empty()
            && !host.contains(|c: char| "/@:,?#[]".contains(c) || c.is_whitespace());
        let is_address = host.split('%').next()?.parse::<Ipv6Addr>().is_ok();
        ((is_name || is_address) && port != 0).then(|| Self {
            host: host.into(),
            port,
        })
    }

    /// `host`, `host:port`, `[address]:port`, or an IPv6 address alone.
    pub(crate) fn parse(text: &str, default_port: u16) -> Option<Self> {
        fn bare(host: &str) -> &str {
            host.trim_matches(['[', ']'])
        }
        Self::new(bare(text), default_port).or_else(|| {
            let (host, port) = text.rsplit_once(':')?;
            Self::new(bare(host), port.parse().ok()?)
        })
    }

    /// Reads a setting that lists what [`parse`](Self::parse) takes, or Salt's maps of `host` and
    /// `port`.
    pub(crate) fn list(
        config: &Config,
        setting: &str,
        default_port: u16,
    ) -> Result<Vec<Self>, ConfigError> {
        let read = |member: &Value| match member {
            Value::Map(map) => {
                let port = map
                    .at("port")
                    .map_or(Some(default_port), |port| port.scalar_text()?.parse().ok());
                Self::new(&map.at("host")?.scalar_text()?, port?)
            }
            _ => Self::parse(member.as_str()?.trim(), default_port),
        };
        let members = config
            .value(setting)
            .filter(|value| value.is_truthy())
            .map_or(&[][..], Value::members);
        let bad = |place: usize| {
            config.error(
                setting,
                format!(
                    "expected a list of HOST or HOST:PORT, and entry {} is neither",
                    place + 1
                ),
            )
        };
        members
            .iter()
            .enumerate()
            .map(|(place, member)| read(member).ok_or_else(|| bad(place)))
            .collect()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(yaml: &str) -> Result<String, ConfigError> {
        let mut config = Config::default();
        config.set("nodes", salt_rs_model::yaml::load(yaml).unwrap());
        let nodes = Endpoint::list(&config, "nodes", 9)?;
        Ok(Vec::from_iter(nodes.iter().map(Endpoint::to_string)).join(" "))
    }

    #[test]
    fn every_usual_form_is_read() {
        let forms = "[a, 'b:1', '::1', '[::1]', '[::1]:2', {host: c}, {host: d, port: '3'}]";
        assert_eq!(
            listed(forms).unwrap(),
            "a:9 b:1 [::1]:9 [::1]:9 [::1]:2 c:9 d:3"
        );
        assert_eq!(listed("a:1").unwrap(), "a:1");
        assert_eq!(listed("[]").unwrap(), "");
    }

    #[test]
    fn a_bad_entry_is_placed_and_not_quoted() {
        for bad in [
            "'redis://u:hunter2@a:1'",
            "'a:0'",
            "'a:x'",
            "'a:1,b:2'",
            "{port: 1}",
            "7",
        ] {
            let error = listed(&format!("[ok, {bad}]")).unwrap_err().to_string();
            assert!(
                error.contains("entry 2") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
