//! The filters that give a generator, which does its work only as its members are wanted, and `groupby`.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};

use super::call::{self, Arguments, Builtin, Call};
use super::lazy::{self, Cursor, Lazy, Part};
use super::values::{self, Dict, List, list, truth};
use super::{Result, collections, comparison, filters, lookup, markup, predicates, problem, sets};

pub(super) const FILTERS: &[Builtin] = &[
    ("map", "__value *", map),
    ("select", "__value *", |call| select(call, None, true)),
    ("reject", "__value *", |call| select(call, None, false)),
    ("selectattr", "__value __path *", |call| {
        select(call, Some(call.value("__path")?.clone()), true)
    }),
    ("rejectattr", "__value __path *", |call| {
        select(call, Some(call.value("__path")?.clone()), false)
    }),
    ("items", "value?", |call| {
        let value = call.value("value")?.clone();
        lazy::generator(call.all_arguments(), move || {
            match value.downcast_object::<Dict>() {
                Some(dict) => lazy::iterate(&Value::from_object(Lazy::View(dict, Part::Items))),
                None if !values::is_defined(&value)? => Ok(lazy::iterate_vec(Vec::new())),
                None => Err(problem("only a map has items")),
            }
        })
    }),
    ("reverse", "value", reverse),
    ("batch", "value linecount fill_with", batch),
    ("slice", "value slices fill_with", slice),
    ("zip", "__value *", zip),
    ("groupby", "value attribute default case_sensitive", group),
];

/// Starts `work` on the members of the call's `value` once one is wanted.
fn generate(
    call: &Call<'_>,
    value: &str,
    work: impl FnOnce(Value) -> Result<Cursor> + Send + 'static,
) -> Result<Value> {
    let value = call.value(value)?.clone();
    lazy::generator(call.all_arguments(), move || work(value))
}

/// Python's `zip`, which ends with the shortest.
fn zip(call: &Call<'_>) -> Result<Value> {
    if !call.keywords.is_empty() {
        return Err(problem("zip takes no arguments by name"));
    }
    let sources = call.all_arguments().map(lazy::iterate);
    let mut sources = sources.collect::<Result<Vec<_>>>()?;
    let row = move || {
        let members: Option<Vec<_>> = sources.iter_mut().map(Iterator::next).collect();
        let members = members?.into_iter().collect::<Result<_>>();
        Some(members.and_then(values::checked_tuple))
    };
    lazy::generator(call.all_arguments(), move || {
        Ok(Box::new(std::iter::from_fn(row)))
    })
}

/// Jinja takes any false value for an empty list here, even `None`.
fn members_if_any(value: &Value) -> Result<Cursor> {
    if truth(value)? {
        lazy::iterate(value)
    } else {
        Ok(lazy::iterate_vec(Vec::new()))
    }
}

/// The name of a filter or a test, if the call has one, and the arguments that follow it.
fn delegated(call: &Call<'_>) -> Result<Option<(String, Arguments)>> {
    let Some((name, rest)) = call.rest.split_first() else {
        return Ok(None);
    };
    let name =
        values::as_text(name).ok_or_else(|| problem("expected the name of a filter or a test"))?;
    Ok(Some((
        name.into(),
        Arguments {
            positional: rest.into(),
            keywords: call.keywords.clone(),
        },
    )))
}

fn map(call: &Call<'_>) -> Result<Value> {
    let state = call.state.clone();
    let keyword = |name| {
        call.keywords
            .iter()
            .find(|(key, _)| key.as_str() == Some(name))
            .map(|(_, value)| value.clone())
    };
    let convert: Box<dyn Fn(Value) -> Result<Value> + Send> =
        match (delegated(call)?, keyword("attribute")) {
            (Some((name, arguments)), _) => Box::new(move |member| {
                call::invoke(
                    filters::named(&name)?,
                    &state,
                    arguments.clone().after(member),
                )
            }),
            (None, Some(path)) if call.keywords.len() == 1 + keyword("default").iter().len() => {
                let default = keyword("default").filter(|default| !default.is_none());
                Box::new(move |member| {
                    state.spend(1)?;
                    lookup::dotted(&member, Some(&path), default.as_ref())
                })
            }
            _ => return Err(problem("map takes a filter, or 'attribute' and 'default'")),
        };
    generate(call, "__value", |value| {
        Ok(Box::new(
            members_if_any(&value)?.map(move |member| convert(member?)),
        ))
    })
}

fn select(call: &Call<'_>, path: Option<Value>, wanted: bool) -> Result<Value> {
    let state = call.state.clone();
    let test = delegated(call)?;
    let is_kept = move |member: &Value| {
        state.spend(1)?;
        let tested = lookup::dotted(member, path.as_ref(), None)?;
        let verdict = match &test {
            Some((name, arguments)) => call::invoke(
                predicates::named(name)?,
                &state,
                arguments.clone().after(tested),
            )?,
            None => tested,
        };
        Ok(truth(&verdict)? == wanted)
    };
    generate(call, "__value", |value| {
        Ok(lazy::filtered(members_if_any(&value)?, is_kept))
    })
}

fn reverse(call: &Call<'_>) -> Result<Value> {
    let value = call.value("value")?;
    if let Some(text) = values::as_text(value) {
        return Ok(markup::like(value, String::from_iter(text.chars().rev())));
    }
    if let Some(list) = value.downcast_object::<List>() {
        let positions = (0..list.read(Vec::len)).rev();
        let member = move |position: usize| list.read(|members| members.get(position).cloned());
        return lazy::generator([], || Ok(Box::new(positions.map_while(member).map(Ok))));
    }
    let mut members = values::items(value)?;
    members.reverse();
    match value.downcast_object_ref() {
        Some(Lazy::Generator { .. } | Lazy::Set(_)) => list(members),
        _ => lazy::generator([], || Ok(lazy::iterate_vec(members))),
    }
}

fn size(call: &Call<'_>, name: &str) -> Result<usize> {
    let size = call
        .int(name)?
        .and_then(|size| usize::try_from(size).ok())
        .filter(|size| *size > 0);
    let size = size.ok_or_else(|| problem(format!("'{name}' must be 1 or more")))?;
    values::check_member_count(size)?;
    call.state.spend(size as u64)?;
    Ok(size)
}

fn batch(call: &Call<'_>) -> Result<Value> {
    let size = size(call, "linecount")?;
    let filler = call.optional("fill_with").cloned();
    generate(call, "value", move |value| {
        let mut members = lazy::iterate(&value)?.peekable();
        Ok(Box::new(std::iter::from_fn(move || {
            members.peek()?;
            let row = lazy::drain(members.by_ref().take(size));
            // Jinja hands a row over when it has fetched the first member of the next.
            members.peek();
            Some(row.and_then(|mut row| {
                if let Some(filler) = &filler {
                    row.resize(size, filler.clone());
                }
                list(row)
            }))
        })))
    })
}

fn slice(call: &Call<'_>) -> Result<Value> {
    let columns = size(call, "slices")?;
    let filler = call.optional("fill_with").cloned();
    generate(call, "value", move |value| {
        let mut members = values::items(&value)?.into_iter();
        let height = members.len() / columns;
        let taller = members.len() % columns;
        Ok(Box::new((0..columns).map(move |column| {
            if column < taller {
                list(members.by_ref().take(height + 1))
            } else {
                list(members.by_ref().take(height).chain(filler.clone()))
            }
        })))
    })
}

/// A tuple of a key and its members, which also have names.
#[derive(Debug)]
pub(super) struct Group([Value; 2]);

impl Group {
    pub(super) fn attribute(&self, name: &str) -> Option<Value> {
        let position = ["grouper", "list"].iter().position(|own| *own == name)?;
        Some(self.0[position].clone())
    }
}

impl Object for Group {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }
}

fn group(call: &Call<'_>) -> Result<Value> {
    let path = call.value("attribute")?;
    let name = |member: &Value| lookup::dotted(member, Some(path), call.optional("default"));
    let key = |member: &Value| collections::sort_key(&name(member)?, call);
    let mut groups = Vec::<Vec<Value>>::new();
    for member in comparison::sorted_by(sets::in_any_order(call.value("value")?)?, false, key)? {
        match groups.last_mut() {
            Some(group) if comparison::equals(&key(&group[0])?, &key(&member)?)? => {
                group.push(member)
            }
            _ => groups.push(vec![member]),
        }
    }
    let named = |members: Vec<Value>| {
        Ok(Value::from_object(Group([
            name(&members[0])?,
            list(members)?,
        ])))
    };
    list(groups.into_iter().map(named).collect::<Result<Vec<_>>>()?)
}
