//! The forms that `mine_functions` can take.

use salt_rs_model::{Map, Value};

/// The name of the setting, in the config, grains or pillar.
pub(crate) const MINE_FUNCTIONS: &str = "mine_functions";

/// How to call one function, and who may see the result.
pub(crate) struct Definition {
    pub(crate) function: Option<String>,
    pub(crate) arguments: Vec<Value>,
    pub(crate) keywords: Map,
    /// `allow_tgt` and `allow_tgt_type`. Without the first, every minion may.
    pub(crate) audience: Option<Map>,
}

impl Definition {
    /// The maps among `items` are keywords too.
    pub(crate) fn new(items: &[Value], given: Map) -> Self {
        let maps = items.iter().filter_map(Value::as_map);
        let mut keywords = Map::from_iter(maps.flat_map(Map::iter));
        keywords.extend(given);
        let mut take = |name: &str| keywords.remove(&name.into()).filter(Value::is_truthy);
        let function = take("mine_function").and_then(|name| name.scalar_text());
        let audience: Map = ["allow_tgt", "allow_tgt_type"]
            .into_iter()
            .filter_map(|name| Some((name, take(name)?)))
            .collect();
        Self {
            function,
            audience: audience.at("allow_tgt").is_some().then_some(audience),
            arguments: items
                .iter()
                .filter(|item| item.as_map().is_none())
                .cloned()
                .collect(),
            keywords,
        }
    }

    /// Reads a map of keywords, or a list of values and such maps.
    pub(crate) fn read(written: &Value) -> Self {
        match written {
            Value::List(_) | Value::Map(_) => Self::new(written.members(), Map::default()),
            _ => Self::new(&[], Map::default()),
        }
    }
}

/// Each definition of the setting, as it is written. A list names functions that take no arguments.
pub(crate) fn by_name(setting: &Value) -> Map {
    let entries = |item: &Value| {
        item.as_map()
            .cloned()
            .unwrap_or_else(|| Map::from_iter([(item, Value::Null)]))
    };
    setting.members().iter().flat_map(entries).collect()
}
