//! The filters that change a map in place, at a path such as `a:b:c`, and give it back.

use minijinja::Value;

use super::call::{Arguments, Builtin, Call};
use super::methods::Method;
use super::values::{self, Dict, List, is};
use super::{Result, problem};

const PARAMETERS: &str = "in_dict keys value delimiter ordered_dict";

pub(super) const FILTERS: &[Builtin] = &[
    ("set_dict_key_value", PARAMETERS, |call| {
        change(call, |parent, key| parent.insert(key, call.value("value")?))
    }),
    ("update_dict_key_value", PARAMETERS, |call| {
        call_method(call, "update", is::<Dict>, new_map(call)?)
    }),
    ("append_dict_key_value", PARAMETERS, |call| {
        call_method(call, "append", is::<List>, new_list()?)
    }),
    ("extend_dict_key_value", PARAMETERS, |call| {
        call_method(call, "extend", is::<List>, new_list()?)
    }),
];

fn new_map(call: &Call<'_>) -> Result<Value> {
    if call.flag("ordered_dict") {
        values::odict([])
    } else {
        values::dict([])
    }
}

fn new_list() -> Result<Value> {
    values::list(Vec::<Value>::new())
}

fn as_dict(value: &Value) -> Result<&Dict> {
    (value.downcast_object_ref()).ok_or_else(|| problem("expected a map"))
}

/// Does `work` on the map that holds the last key. Whatever is not a map on the way there becomes one.
fn change(call: &Call<'_>, work: impl FnOnce(&Dict, &Value) -> Result<()>) -> Result<Value> {
    let delimiter = match call.given("delimiter") {
        Some(_) => call.str("delimiter")?,
        None => ":",
    };
    if delimiter.is_empty() {
        return Err(problem("the delimiter is empty"));
    }
    let keys = call.str("keys")?;
    let (way, last) = match keys.rsplit_once(delimiter) {
        Some((way, last)) => (Some(way), last),
        None => (None, keys),
    };
    let whole = call.value("in_dict")?;
    let mut parent = whole.clone();
    for key in way.into_iter().flat_map(|way| way.split(delimiter)) {
        let key = Value::from(key);
        parent = match as_dict(&parent)?.get(&key).filter(is::<Dict>) {
            Some(child) => child,
            None => {
                let child = new_map(call)?;
                as_dict(&parent)?.insert(&key, &child)?;
                child
            }
        };
    }
    work(as_dict(&parent)?, &last.into())?;
    Ok(whole.clone())
}

/// Calls the method `name` of what is at the path, which is first set to `empty` if there is nothing.
fn call_method(
    call: &Call<'_>,
    name: &str,
    has_method: fn(&Value) -> bool,
    empty: Value,
) -> Result<Value> {
    change(call, |parent, key| {
        let object = match parent.get(key).filter(|found| !found.is_none()) {
            Some(found) => found,
            None => parent.insert(key, &empty).map(|()| empty)?,
        };
        let method = Method::of(&object, name).filter(|_| has_method(&object));
        let method = method.ok_or_else(|| problem(format!("what is at that key cannot {name}")))?;
        let arguments = Arguments::default().after(call.value("value")?.clone());
        method.call(call.state, arguments).map(drop)
    })
}
