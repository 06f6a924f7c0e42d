//! `salt-rs key`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use salt_rs_fleet::keys::KeyState;
use salt_rs_fleet::{Outcome, Status};
use salt_rs_master::control::announce_key_changes;
use salt_rs_master::keys::{self, Key, KeyAction, Keys, SeenKey};
use salt_rs_model::{Config, Fields, MinionId};
use salt_rs_targeting::NamePattern;

use super::Context;
use crate::exit::{Exit, Failure};
use crate::flags::KeyFlags;
use crate::output::KeyListing;

const MOST_EXPLAINED: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Text,
    Fingerprint,
}

struct KeyCommand<'a> {
    context: &'a Context<'a>,
    flags: &'a KeyFlags,
    /// The context's config, with what the flags change in it.
    config: &'a Config,
    keys: Keys<'a>,
}

pub(super) async fn run(context: &Context<'_>, flags: &KeyFlags) -> Result<Exit, Failure> {
    let mut config = context.config.clone();
    if flags.preserve_minions == Some(true) {
        config.set("preserve_minion_cache", true);
    }
    if flags.rotate_aes_key == Some(true) && config.flag("rotate_aes_key")? == Some(false) {
        return Err(Exit::Usage.because(
            "--rotate-aes-key cannot outrank 'rotate_aes_key: False'; a restart of the master replaces that key",
        ));
    }
    let command = KeyCommand {
        context,
        flags,
        config: &config,
        keys: Keys::new(
            &config,
            salt_rs_fleet::keys::open(&config, context.drivers.group(&config)?)?,
        )?,
    };
    let given = &flags.action;
    let changes = [
        (KeyAction::Accept, &given.accept, given.accept_all),
        (KeyAction::Reject, &given.reject, given.reject_all),
        (KeyAction::Delete, &given.delete, given.delete_all),
    ];
    let details = [
        (Detail::Text, &given.print, given.print_all),
        (Detail::Fingerprint, &given.finger, given.finger_all),
    ];
    let outcome = if let Some((action, glob, _)) = changes
        .into_iter()
        .find(|(_, glob, all)| glob.is_some() || *all)
    {
        command.change(action, glob.as_deref()).await
    } else if flags.fingerprint.is_some() {
        Err(Exit::Usage.because("--fingerprint goes with accepting, rejecting or deleting"))
    } else if let Some((detail, glob, _)) = details
        .into_iter()
        .find(|(_, glob, all)| glob.is_some() || *all)
    {
        command.show(detail, glob.as_deref()).await
    } else if let Some(name) = &given.gen_keys {
        command.generate(name)
    } else {
        command.list().await
    };
    if let Some(caveat) = command.keys.caveat() {
        context.console.note(&caveat);
    }
    outcome
}

/// `None` matches every name.
fn matcher(globs: Option<&str>) -> impl Fn(&str) -> bool {
    let patterns = Vec::from_iter(globs.unwrap_or("*").split(',').map(NamePattern::glob));
    move |name| patterns.iter().any(|pattern| pattern.matches(name))
}

fn names_of(keys: &[Key]) -> KeyListing {
    let mut listing = KeyListing::default();
    for (state, id) in keys {
        listing.section(Some(*state)).push((id.to_string(), None));
    }
    listing
}

impl KeyCommand<'_> {
    async fn find(
        &self,
        globs: Option<&str>,
        is_wanted: impl Fn(KeyState) -> bool,
    ) -> Result<Vec<Key>, Failure> {
        let matches = matcher(globs);
        let mut found = Vec::new();
        for state in KeyState::ALL.into_iter().filter(|state| is_wanted(*state)) {
            let ids = self
                .keys
                .list(state)
                .await?
                .into_iter()
                .filter(|id| matches(id.as_str()));
            found.extend(ids.map(|id| (state, id)));
        }
        Ok(found)
    }

    /// The keys that the command is about, read once, so that it acts on what it shows.
    async fn choose(
        &self,
        globs: Option<&str>,
        is_wanted: impl Fn(KeyState) -> bool,
    ) -> Result<Vec<SeenKey>, Failure> {
        let mut seen = self
            .keys
            .look_at(&self.find(globs, is_wanted).await?)
            .await?;
        if let Some(wanted) = &self.flags.fingerprint {
            seen.retain(|key| {
                (self.keys.fingerprint(key.text())).eq_ignore_ascii_case(wanted.trim())
            });
        }
        Ok(seen)
    }

    fn is_in_scope(&self, state: KeyState) -> bool {
        let listed = self.flags.action.list.and_then(|listed| listed.0);
        self.flags.only.or(listed).is_none_or(|only| only == state)
    }

    fn nothing_matched(&self, globs: Option<&str>) -> Exit {
        if globs.is_some() && !self.flags.is_salt_key {
            Exit::NothingMatched
        } else {
            Exit::Success
        }
    }

    async fn list(&self) -> Result<Exit, Failure> {
        let found = self.find(None, |state| self.is_in_scope(state)).await?;
        let mut listing = names_of(&found);
        for state in KeyState::ALL
            .into_iter()
            .filter(|state| self.is_in_scope(*state))
        {
            listing.section(Some(state));
        }
        if self
            .flags
            .action
            .list
            .is_some_and(|listed| listed.0.is_none())
        {
            listing
                .section(None)
                .extend(self.keys.local()?.into_iter().map(|(name, _)| (name, None)));
        }
        self.context.printer.print_keys(&listing)?;
        self.explain(&found).await.map(|()| Exit::Success)
    }

    async fn show(&self, detail: Detail, globs: Option<&str>) -> Result<Exit, Failure> {
        let describe = |text: String| {
            Some(if detail == Detail::Text {
                text
            } else {
                self.keys.fingerprint(&text)
            })
        };
        let found = self.find(globs, |state| self.is_in_scope(state)).await?;
        let mut listing = KeyListing::default();
        for key @ (state, id) in &found {
            listing
                .section(Some(*state))
                .push((id.to_string(), describe(self.keys.text(key).await?)));
        }
        if detail == Detail::Fingerprint && self.flags.only.is_none() {
            let matches = matcher(globs);
            for (name, text) in self
                .keys
                .local()?
                .into_iter()
                .filter(|(name, _)| matches(name))
            {
                listing.section(None).push((name, describe(text)));
            }
        }
        self.context.printer.print_keys(&listing)?;
        self.explain(&found).await?;
        Ok(if listing.is_empty() {
            self.nothing_matched(globs)
        } else {
            Exit::Success
        })
    }

    /// Says on stderr why any of the ids that were shown has two keys.
    async fn explain(&self, shown: &[Key]) -> Result<(), Failure> {
        let shown = BTreeSet::from_iter(shown.iter().map(|(_, id)| id));
        let mut all = Vec::from_iter(
            self.find(None, |_| true)
                .await?
                .into_iter()
                .map(|(_, id)| id),
        );
        all.sort_unstable();
        let doubled = all
            .chunk_by(MinionId::eq)
            .filter(|ids| ids.len() > 1 && shown.contains(&ids[0]));
        for (position, ids) in doubled.enumerate() {
            if position == MOST_EXPLAINED {
                self.context
                    .console
                    .note("more ids have two keys; 'salt-rs key -f ID' explains one");
                break;
            }
            for line in self.keys.explain(&ids[0]).await? {
                if line.starts_with("  ") {
                    self.context.console.line(&line)
                } else {
                    self.context.console.note(&line)
                }
            }
        }
        Ok(())
    }

    async fn change(&self, action: KeyAction, globs: Option<&str>) -> Result<Exit, Failure> {
        let Context {
            printer,
            console,
            drivers,
            ..
        } = *self.context;
        let is_wanted = |state| match (action, state) {
            (KeyAction::Delete, _) => self.is_in_scope(state),
            (KeyAction::Accept, KeyState::Accepted) | (KeyAction::Reject, KeyState::Rejected) => {
                false
            }
            _ => self.flags.includes(state),
        };
        let say = |text: String| {
            if self.flags.quiet {
                Ok(())
            } else {
                printer.say(console, &text.replace('\n', "?"))
            }
        };
        let seen = self.choose(globs, is_wanted).await?;
        let found = Vec::from_iter(seen.iter().map(|seen| seen.key().clone()));
        let done = action.participle();
        if found.is_empty() && self.flags.fingerprint.is_some() {
            return Err(Exit::NothingMatched.because(format!(
                "no key that could be {done} has that fingerprint, so nothing was changed"
            )));
        }
        if found.is_empty() {
            let word = |state: KeyState| {
                if state == KeyState::Pending {
                    "unaccepted"
                } else {
                    state.name()
                }
            };
            let states = Vec::from_iter(
                KeyState::ALL
                    .into_iter()
                    .filter(|state| is_wanted(*state))
                    .map(word),
            );
            say(format!(
                "The key glob '{}' does not match any {} keys.",
                globs.unwrap_or("*"),
                states.join(" or ")
            ))?;
            if printer.is_for_programs() {
                printer.print_keys(&KeyListing::default())?;
            }
            return Ok(self.nothing_matched(globs));
        }
        let mut ids = BTreeSet::new();
        if let Some((_, id)) = found
            .iter()
            .find(|(_, id)| action == KeyAction::Accept && !ids.insert(id))
        {
            return Err(Exit::Usage.because(format!(
                "{id} has two keys to accept; choose one with --only"
            )));
        }
        if !self.flags.quiet || !self.flags.yes {
            printer.say(
                console,
                &format!("The following keys are going to be {done}:"),
            )?;
            printer.print_keys(&names_of(&found))?;
        }
        if action == KeyAction::Accept && !self.flags.yes {
            self.show_denied(&seen);
        }
        if !self.flags.yes && !self.confirm(action)? {
            return Ok(Exit::Success);
        }
        let mut told = Ok(());
        let (changes, changed) = self
            .keys
            .change(action, &seen, |(_, id)| {
                if told.is_ok() {
                    told = say(format!("Key for minion {id} {done}."));
                }
            })
            .await;
        changed.and(announce_key_changes(changes, self.config, drivers, console).await)?;
        told.map(|()| Exit::Success)
    }

    /// Anyone can replace a denied key, so it may not be the one that the operator last looked at.
    fn show_denied(&self, keys: &[SeenKey]) {
        for seen in keys {
            if let (KeyState::Denied, id) = seen.key() {
                let fingerprint = self.keys.fingerprint(seen.text());
                (self.context.console).note(&format!("the denied key of {id} is {fingerprint}"));
            }
        }
    }

    /// Enter alone means yes, except to deleting.
    fn confirm(&self, action: KeyAction) -> Result<bool, Failure> {
        let prompt = if action == KeyAction::Delete {
            "Proceed? [N/y] "
        } else {
            "Proceed? [n/Y] "
        };
        let ask = |out: &mut dyn Write| {
            out.write_all(prompt.as_bytes())
                .and_then(|()| out.flush())?;
            io::stdin()
                .lines()
                .next()
                .unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
        };
        let answer = if self.context.printer.is_for_programs() {
            ask(&mut io::stderr())
        } else {
            ask(&mut io::stdout())
        };
        let answer = answer.map_err(|error| {
            Exit::Failed.because(format!(
                "no answer ({error}), so nothing was changed; -y needs none"
            ))
        })?;
        Ok(answer
            .trim()
            .chars()
            .next()
            .map_or(action != KeyAction::Delete, |first| {
                matches!(first, 'y' | 'Y')
            }))
    }

    fn generate(&self, name: &str) -> Result<Exit, Failure> {
        let name = MinionId::new(name).map_err(|error| Exit::Usage.because(error))?;
        let key = keys::generate_pair(
            self.context.config,
            (self.flags.gen_keys_dir.as_deref()).unwrap_or(Path::new(".")),
            name.as_str(),
            self.flags.keysize.unwrap_or(2048).into(),
        )?;
        if !self.flags.quiet {
            let shown = Fields::new().with("return", self.keys.fingerprint(&key.public().to_pem()));
            self.context
                .printer
                .print(&Outcome::of(shown, Status::Success)?.document)?;
        }
        Ok(Exit::Success)
    }
}
