//! `state.event`.

use salt_rs_fleet::{Arguments, FleetError, Outcome, Status};
use salt_rs_model::Value;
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
