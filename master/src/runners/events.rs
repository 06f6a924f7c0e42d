//! `state.event` and `event.send`.

use salt_rs_fleet::{Arguments, FleetError, Outcome, Status};
use salt_rs_model::{Pack, Packed, Value};
use salt_rs_targeting::NamePattern;

use super::Context;
use crate::control::{Item, Request};

pub(super) async fn watch(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let tags = NamePattern::glob_or_regex(arguments.text("tagmatch")?.as_deref().unwrap_or("*"));
    let is_quiet = arguments.flag("quiet")?;
    let is_pretty = arguments.flag("pretty")?;
    let mut left = match *arguments.value("count") {
        Value::Null | Value::Int(..0) => i128::MAX,
        Value::Int(count) => count,
        _ => return Err(arguments.error("count must be a whole number")),
    };
    let mut replies = context.client()?.ask(Request::Events).await?;
    while let Some(Item::Event(event)) = replies.next().await? {
        if tags.matches(&event.tag) {
            left -= 1;
            if !is_quiet && !(context.show_event)(&event, is_pretty) || left <= 0 {
                break;
            }
        }
    }
    Outcome::of((), Status::Success)
}

pub(super) async fn send(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let tag = arguments.required_text("tag")?;
    let data = match arguments.value("data") {
        Value::Map(data) => data.packed().map_err(|error| arguments.error(error))?,
        nothing if !nothing.is_truthy() => Packed::empty_map(),
        _ => return Err(arguments.error("data must be a map")),
    };
    if tag.is_empty() {
        return Err(arguments.missing("tag"));
    }
    let replies = context.client()?.ask(Request::Fire { tag, data }).await?;
    replies.finish(context.reporter).await?;
    Outcome::of(true, Status::Success)
}
