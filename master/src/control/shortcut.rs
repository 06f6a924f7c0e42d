//! Questions that a command could answer by itself, and a daemon answers sooner from memory.

use std::time::Duration;

use salt_rs_cache::Location;
use salt_rs_fleet::{FleetError, FleetErrorKind, Reporter};
use salt_rs_model::{Config, MinionId, Packed};

use super::{Client, Item, MineQuestion, Question, Request};
use crate::jobs::Selector;

/// A daemon that takes longer to greet is passed over.
const TIMEOUT: Duration = Duration::from_millis(500);

/// A text that is equal for a command and a daemon that would give the same answers. The environment can move a cache.
pub(crate) fn settings_digest(config: &Config, cache: &Location) -> String {
    format!("{} {cache}", config.digest())
}

/// Whom the daemon would select. `None` if there is none to ask, or it was started with other settings.
pub async fn preview(
    config: &Config,
    cache: &Location,
    selector: Selector,
    reporter: &dyn Reporter,
) -> Result<Option<Vec<MinionId>>, FleetError> {
    let client = Client::new(config)?;
    let question = Question::Preview(client.with_definitions(selector)?);
    Ok(
        match ask(&client, settings_digest(config, cache), question, reporter).await? {
            Some(Item::Selected(ids)) => Some(ids),
            _ => None,
        },
    )
}

/// What the daemon finds in the mine. It is `None` in the same cases as [`preview`].
pub(crate) async fn read_mine(
    config: &Config,
    cache: &Location,
    question: MineQuestion,
    reporter: &dyn Reporter,
) -> Result<Option<Packed>, FleetError> {
    let client = Client::new(config)?;
    let question = Question::Mine(question);
    Ok(
        match ask(&client, settings_digest(config, cache), question, reporter).await? {
            Some(Item::Mine(found)) => Some(found),
            _ => None,
        },
    )
}

async fn ask(
    client: &Client,
    settings_digest: String,
    question: Question,
    reporter: &dyn Reporter,
) -> Result<Option<Item>, FleetError> {
    let request = Request::Shortcut {
        settings_digest,
        question,
    };
    let Ok(Ok(Some(mut replies))) =
        tokio::time::timeout(TIMEOUT, client.ask_if_running(request)).await
    else {
        return Ok(None);
    };
    let mut notes = Vec::new();
    let mut answer = None;
    loop {
        match replies.next_or_hangup().await {
            Ok(Ok(Some(Item::Note(note)))) => notes.push(note),
            Ok(Ok(Some(item))) => answer = Some(item),
            Ok(Ok(None)) => break,
            // The cache is down or lacks a connected minion, or this user may not read it.
            Ok(Err(error))
                if matches!(
                    error.kind(),
                    FleetErrorKind::Outage | FleetErrorKind::Operation | FleetErrorKind::Forbidden
                ) =>
            {
                return Err(error);
            }
            // The daemon has stopped, or is an earlier release.
            _ => return Ok(None),
        }
    }
    for note in notes {
        reporter.note(&note);
    }
    Ok(answer)
}
