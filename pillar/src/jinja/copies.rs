//! Copies of lists and maps, all the way down.

use std::collections::HashMap;

use minijinja::Value;

use super::Result;
use super::run::State;
use super::values::{self, Dict, List};

/// Python's `deepcopy`: what the original holds in two places, the copy also has only once.
pub(super) fn deep(value: &Value, state: &State) -> Result<Value> {
    copy(value, state, &mut HashMap::new())
}

fn copy(value: &Value, state: &State, made: &mut HashMap<usize, Value>) -> Result<Value> {
    state.spend(1)?;
    let Some(identity) = values::identity(value) else {
        return Ok(value.clone());
    };
    if let Some(copied) = made.get(&identity) {
        return Ok(copied.clone());
    }
    let copied = if values::is::<Dict>(value) {
        let entry = |(key, value)| Ok((key, copy(&value, state, made)?));
        values::dict_like(
            value,
            values::entries(value)?
                .into_iter()
                .map(entry)
                .collect::<Result<Vec<_>>>()?,
        )?
    } else {
        let members = values::items(value)?;
        let copies = members
            .iter()
            .map(|member| copy(member, state, made))
            .collect::<Result<Vec<_>>>()?;
        if values::is::<List>(value) {
            values::list(copies)?
        } else if copies
            .iter()
            .map(values::identity)
            .eq(members.iter().map(values::identity))
        {
            value.clone()
        } else {
            values::tuple(copies)
        }
    };
    made.insert(identity, copied.clone());
    Ok(copied)
}
