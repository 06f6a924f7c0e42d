//! The `nodegroups` setting, and expanding a group into words.

use indexmap::IndexMap;
use salt_rs_model::{Config, ConfigError, Value};

use crate::compound::{advice_on, is_operator, split_words};
use crate::error::{Problem, quoted};

const SETTING: &str = "nodegroups";
const MAX_NESTING: usize = 32;
/// Counts the words of every group each time it is expanded, so that a few groups which name each
/// other many times cannot fill memory.
const MAX_EXPANDED_BYTES: usize = 16 << 20;

/// A group that is neither text nor a list is `None`. As in Salt, it is an error only when used.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nodegroups(IndexMap<String, Option<Vec<String>>>);

impl Nodegroups {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        // Salt also takes a list of one-entry maps.
        let maps = match config.value(SETTING) {
            None | Some(Value::Null) => &[],
            Some(Value::Str(text)) if text.is_empty() => &[],
            Some(Value::List(maps)) => maps.as_slice(),
            Some(map) => std::slice::from_ref(map),
        };
        let mut groups = IndexMap::new();
        for map in maps {
            let Value::Map(map) = map else {
                return Err(config.error(SETTING, "expected a map from names to targets"));
            };
            for (name, definition) in map.iter() {
                let words = match definition {
                    Value::List(words) => words.iter().map(Value::scalar_text).collect(),
                    Value::Null => None,
                    text => text
                        .scalar_text()
                        .map(|text| split_words(&text).map(|(_, word)| word.into()).collect()),
                };
                groups.insert(name.scalar_text().unwrap_or_default(), words);
            }
        }
        Ok(Self(groups))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The words that `N@name` stands for. `spent` is the running total of a whole target.
    pub(crate) fn expand(&self, name: &str, spent: &mut usize) -> Result<Vec<String>, Problem> {
        self.expand_within(name, &mut Vec::new(), spent)
    }

    fn expand_within<'a>(
        &'a self,
        name: &'a str,
        enclosing: &mut Vec<&'a str>,
        spent: &mut usize,
    ) -> Result<Vec<String>, Problem> {
        let bad = |why: &str| Problem::new(format!("nodegroup {} {why}", quoted(name)));
        let advice = advice_on([name]);
        let words = self
            .0
            .get(name)
            .ok_or_else(|| bad(&format!("is not in the master config{advice}")))?;
        let words = words
            .as_ref()
            .ok_or_else(|| bad("is neither text nor a list of words"))?;
        if enclosing.contains(&name) {
            return Err(bad("ends up including itself"));
        }
        *spent += size_of::<String>() * (words.len() + 1);
        *spent += words.iter().map(String::len).sum::<usize>();
        if enclosing.len() == MAX_NESTING || *spent > MAX_EXPANDED_BYTES {
            let limit = format!("{MAX_NESTING} levels or {} MiB", MAX_EXPANDED_BYTES >> 20);
            return Err(bad(&format!("expands past the limit of {limit}")));
        }
        if let Some(term) = as_bare_ids(words) {
            return Ok(vec![term]);
        }
        // Salt brackets a group only if it nests or is nested. So with `eu: a or b`, the target
        // `N@eu and c` is `a or b and c`. Minions expand it the same way.
        if enclosing.is_empty() && !words.iter().any(|word| reference(word).is_some()) {
            return Ok(words.clone());
        }
        enclosing.push(name);
        let mut expanded = vec!["(".into()];
        for word in words {
            match reference(word) {
                Some(inner) => expanded.extend(self.expand_within(inner, enclosing, spent)?),
                None => expanded.push(word.clone()),
            }
        }
        expanded.push(")".into());
        enclosing.pop();
        Ok(expanded)
    }
}

/// The name in `N@name`.
pub(crate) fn reference(word: &str) -> Option<&str> {
    word.strip_prefix("N@").filter(|name| !name.is_empty())
}

/// A group with no operator, `*` or `X@` is a list of ids, or a regex if it looks like one.
fn as_bare_ids(words: &[String]) -> Option<String> {
    let has_prefix = |word: &str| matches!(word.as_bytes(), [b'A'..=b'Z', b'@', ..]);
    if words
        .iter()
        .any(|word| is_operator(word) || word.contains('*') || has_prefix(word))
    {
        return None;
    }
    let joined = words.join(",");
    let is_regex = joined.contains(['(', ')', '[', ']', '{', '}', '\\', '?']);
    Some(format!("{}@{joined}", if is_regex { 'E' } else { 'L' }))
}
