//! Following a path such as `ip4_interfaces:eth0:0` into grains or pillar.

use salt_rs_model::{Node, Value, View, args, python};

/// The value at `path`, such as `ip4_interfaces:eth0:0`, as `grains.get` and targets find it.
pub fn follow_path<'a>(data: View<'a>, path: &str, delimiter: &str) -> Option<View<'a>> {
    DataPath::new(path, delimiter).follow(data)
}

/// The members of a list, the keys of a map, or else the value alone.
pub fn members(value: View<'_>) -> impl Iterator<Item = View<'_>> {
    let list = value.as_list();
    let map = value.as_map();
    let alone = (list.is_none() && map.is_none()).then_some(value);
    list.into_iter()
        .flatten()
        .chain(map.into_iter().flatten().map(|(key, _)| key))
        .chain(alone)
}

/// A path into grains or pillar, read once to be followed in many records.
#[derive(Debug)]
pub struct DataPath {
    steps: Vec<Step>,
    delimiter: String,
}

impl DataPath {
    /// Reads a path such as `ip4_interfaces:eth0:0`.
    pub fn new(path: &str, delimiter: &str) -> Self {
        let steps = path
            .split(delimiter)
            .map(|name| Step::new(name, 0))
            .collect();
        Self {
            steps,
            delimiter: delimiter.into(),
        }
    }

    /// The value at this path in `data`.
    pub fn follow<'a>(&self, data: View<'a>) -> Option<View<'a>> {
        self.steps
            .iter()
            .try_fold(data, |from, step| step.follow(from))
    }

    pub(crate) fn first_name(&self) -> Option<&str> {
        self.steps.first()?.plain_name()
    }

    /// How many steps `data` has, and where they lead.
    pub(crate) fn follow_while_present<'a>(&self, mut data: View<'a>) -> (usize, View<'a>) {
        for (taken, step) in self.steps.iter().enumerate() {
            match step.follow(data) {
                Some(found) => data = found,
                None => return (taken, data),
            }
        }
        (self.steps.len(), data)
    }

    pub(crate) fn len(&self) -> usize {
        self.steps.len()
    }

    pub(crate) fn name(&self, step: usize) -> &str {
        &self.steps[step].name
    }

    /// The text of the path's first `steps` steps.
    pub(crate) fn text(&self, steps: usize) -> String {
        Vec::from_iter((0..steps).map(|step| self.name(step))).join(&self.delimiter)
    }

    pub(crate) fn with_last(&self, steps: usize, name: &str) -> String {
        Vec::from_iter((0..steps).map(|step| self.name(step)).chain([name])).join(&self.delimiter)
    }
}

/// One name of a path.
#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) name: String,
    /// The name as a position in a list.
    index: Option<i128>,
    /// The name read as YAML, for keys such as `80` and `True`.
    typed: Option<Value>,
    /// Where the text resumes after this step's delimiter.
    pub(crate) rest: usize,
}

impl Step {
    pub(crate) fn new(name: &str, rest: usize) -> Self {
        Self {
            name: name.into(),
            index: python_int(name),
            typed: Some(args::parse_value(name)).filter(|typed| typed.as_str() != Some(name)),
            rest,
        }
    }

    /// The step's name, unless that can also stand for other keys of a map.
    pub(crate) fn plain_name(&self) -> Option<&str> {
        (self.typed.is_none() && self.name != "*").then_some(&self.name)
    }

    pub(crate) fn follow<'a>(&self, from: View<'a>) -> Option<View<'a>> {
        let Some(mut items) = from.as_list() else {
            return from
                .get(&self.name)
                .or_else(|| get_typed(from, self.typed.as_ref()?));
        };
        // In a list, a key of any member that is a map wins over a position.
        let Some(index) = self.index else {
            return items.find_map(|member| member.get(&self.name));
        };
        let as_key = items
            .clone()
            .find_map(|member| get_typed(member, &Value::Int(index)));
        as_key.or_else(|| {
            let from_end = if index < 0 { items.len() as i128 } else { 0 };
            items.nth((index + from_end).try_into().ok()?)
        })
    }
}

/// Looks `key` up as Python does, where `1`, `1.0` and `True` are the same key.
fn get_typed<'a>(map: View<'a>, key: &Value) -> Option<View<'a>> {
    let wanted = match key {
        Value::Str(text) => return map.get(text),
        Value::Null => Node::Null,
        Value::Bool(flag) => Node::Int((*flag).into()),
        Value::Int(number) => Node::Int(*number),
        Value::Float(number) => Node::Float(*number),
        _ => return None,
    };
    let is_wanted = |candidate| match (candidate, &wanted) {
        (Node::Null, Node::Null) => true,
        (Node::Int(a), Node::Int(b)) => a == *b,
        (Node::Float(a), Node::Float(b)) => a == *b,
        (Node::Int(a), &Node::Float(b)) | (Node::Float(b), &Node::Int(a)) => a as f64 == b,
        _ => false,
    };
    let (_, value) = map.as_map()?.find(|(key, _)| match key.node() {
        Node::Bool(flag) => is_wanted(Node::Int(flag.into())),
        other => is_wanted(other),
    })?;
    Some(value)
}

/// Python's `int()` of text, which allows padding, a sign, and single underscores between digits.
fn python_int(text: &str) -> Option<i128> {
    let text = text.trim_matches(python::is_space);
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if digits.split('_').any(str::is_empty) {
        return None;
    }
    text.replace('_', "").parse().ok()
}
