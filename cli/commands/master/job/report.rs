//! What the operator sees of a job, and its exit status.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;

use salt_rs_fleet::{Outcome, Status};
use salt_rs_fleet::{Reporter, first_few};
use salt_rs_master::jobs::{Answer, BatchUpdate, JobUpdate, NoReturnReason, Standing};
use salt_rs_model::{Fields, Jid, MinionId, Pack, Packed, python};

use super::interrupt::Interrupt;
use crate::commands::master::{Context, NO_MATCH, NO_RETURN};
use crate::exit::{Exit, Failure};
use crate::flags::JobFlags;

const RULE: &str = "-------------------------------------------";

pub(super) struct Report<'a> {
    context: &'a Context<'a>,
    flags: &'a JobFlags,
    interrupt: &'a Interrupt,
    pub(super) has_matched: bool,
    is_batch: bool,
    /// In a batch, those that have not been sent the job yet.
    queued: BTreeSet<MinionId>,
    awaited: BTreeMap<MinionId, Option<Jid>>,
    returned: usize,
    failed: Vec<MinionId>,
    silent: Vec<(MinionId, NoReturnReason)>,
    /// Unknown minions that found that they do not match.
    unmatched: Vec<MinionId>,
    /// Whether a connected minion stayed unknown, and so may have been passed over wrongly.
    has_undecided: bool,
    /// For `--static`.
    held: BTreeMap<MinionId, Packed>,
    /// Whether any of those is a state run.
    holds_states: bool,
}

/// In the brackets of Salt's message.
pub(in crate::commands::master) fn reason(why: NoReturnReason) -> &'static str {
    match why {
        NoReturnReason::OutOfReach => "Not connected to a master that is within reach",
        _ if why.is_absence() => "Not connected",
        NoReturnReason::NotSubscribed => "Connected, but not subscribed: the job was not sent",
        NoReturnReason::NotRun => "Connected, but not running the job",
        NoReturnReason::Ended => "The job ended there without a return",
        NoReturnReason::Stale => {
            "Declined: it no longer matches the target, and was asked to refresh its cached data"
        }
        NoReturnReason::NoKey => "No accepted key",
        _ => "No response",
    }
}

fn how_to_look_up(jid: &Jid) -> String {
    format!(
        "The minions may not have all finished running and any remaining minions will return upon completion. \
         To look up the return data for this job later, run the following command:\n\nsalt-run jobs.lookup_jid {jid}"
    )
}

impl<'a> Report<'a> {
    pub(super) fn new(
        context: &'a Context<'a>,
        flags: &'a JobFlags,
        interrupt: &'a Interrupt,
    ) -> Result<Self, Failure> {
        context.printer.open()?;
        Ok(Self {
            context,
            flags,
            interrupt,
            has_matched: false,
            is_batch: false,
            queued: BTreeSet::new(),
            awaited: BTreeMap::new(),
            returned: 0,
            failed: Vec::new(),
            silent: Vec::new(),
            unmatched: Vec::new(),
            has_undecided: false,
            held: BTreeMap::new(),
            holds_states: false,
        })
    }

    /// With `--static`, stdout holds the one document.
    fn say(&self, text: &str) -> Result<(), Failure> {
        if self.is_static() {
            for line in text.lines().filter(|line| !line.is_empty()) {
                self.context.console.line(line);
            }
            return Ok(());
        }
        self.context.printer.say(self.context.console, text)
    }

    pub(super) fn take_from_batch(&mut self, update: BatchUpdate) -> Result<(), Failure> {
        match update {
            BatchUpdate::Pinging => self.has_matched = true,
            BatchUpdate::Skipped(id, why) => self.skip(id, why)?,
            BatchUpdate::Queued(ids) => {
                self.is_batch = true;
                self.queued = ids.into_iter().collect();
            }
            BatchUpdate::Starting(ids) => {
                let names = Vec::from_iter(ids.iter().map(|id| python::quote(id.as_str())));
                self.say(&format!("\nExecuting run on [{}]\n", names.join(", ")))?;
                for id in ids {
                    self.queued.remove(&id);
                    self.awaited.insert(id, None);
                }
            }
            BatchUpdate::Job(update) => self.take(update)?,
        }
        Ok(())
    }

    /// A minion that did not answer the ping before a batch.
    fn skip(&mut self, id: MinionId, why: NoReturnReason) -> Result<(), Failure> {
        if !self.flags.hide_timeout {
            self.say(
                &format!("Minion {id} did not respond. No job will be sent.").replace('\n', "?"),
            )?;
            self.context
                .console
                .note(&format!("{id} did not answer a ping: {}", reason(why)));
        }
        self.silent.push((id, why));
        Ok(())
    }

    pub(super) fn take(&mut self, update: JobUpdate) -> Result<(), Failure> {
        match update {
            JobUpdate::Note(note) => self.context.console.note(&note),
            JobUpdate::Undecided(ids) => {
                self.has_undecided = true;
                self.context.console.line(&format!(
                    "ERROR: The job is not sent to minions that are connected but still unknown, though they were asked for their data: {}",
                    first_few(&ids)
                ));
            }
            JobUpdate::Sent { jid, minions, .. } => {
                self.interrupt.remember(&jid);
                self.has_matched = true;
                self.awaited
                    .extend(minions.into_iter().map(|id| (id, Some(jid.clone()))));
                if self.flags.verbose {
                    self.say(&format!("Executing job with jid {jid}\n{RULE}\n"))?;
                } else if self.flags.show_jid
                    || self.context.config.flag("show_jid")?.unwrap_or(false)
                {
                    self.say(&format!("jid: {jid}"))?;
                }
                self.show_progress();
            }
            JobUpdate::Returned(answer) => self.take_return(answer)?,
            JobUpdate::Silent { jid, id, why } => self.take_silence(jid.as_ref(), id, why)?,
        }
        Ok(())
    }

    fn take_return(&mut self, answer: Answer) -> Result<(), Failure> {
        let Answer {
            id,
            jid,
            value,
            retcode,
            standing,
            outputter,
        } = answer;
        let console = self.context.console;
        match standing {
            Standing::Expected if self.awaited.remove(&id).is_none() => return Ok(()),
            Standing::Expected => {
                self.returned += 1;
                if retcode != 0 {
                    self.failed.push(id.clone());
                }
                self.show_progress();
            }
            Standing::Unexpected => console.note(&format!(
                "unexpected return from {id}, which was not selected"
            )),
            Standing::Refused => {
                console.note(&format!(
                    "unexpected return from {id} discarded: the target rules it out"
                ));
                return Ok(());
            }
        }
        let is_state_run = self.context.printer.shows_states(outputter.as_deref());
        self.holds_states |= is_state_run && self.is_static();
        if self.is_static() {
            self.held.insert(id, value);
            return Ok(());
        }
        if is_state_run {
            let document = Outcome::of_entries([(id, value)], Status::Success)?.document;
            return console.above_progress(|| self.context.printer.print_states(&document));
        }
        let mut entries = vec![(id.as_str(), value)];
        if self.is_batch {
            let beside = [("retcode", retcode.packed()), ("jid", jid.packed())];
            entries.extend(beside.into_iter().filter_map(|(name, value)| {
                Some((name, value.ok().filter(|_| name != id.as_str())?))
            }));
        }
        self.print(entries, retcode != 0)
    }

    fn take_silence(
        &mut self,
        jid: Option<&Jid>,
        id: MinionId,
        why: NoReturnReason,
    ) -> Result<(), Failure> {
        self.awaited.remove(&id);
        if why == NoReturnReason::NoMatch {
            self.unmatched.push(id);
            return Ok(());
        }
        self.silent.push((id.clone(), why));
        let mut text = format!("Minion did not return. [{}]", reason(why));
        match (self.flags.hide_timeout, self.is_static()) {
            (true, _) => Ok(()),
            (_, true) => self.say(&format!("{id}: {text}").replace('\n', "?")),
            _ => {
                text.extend(
                    jid.filter(|_| why == NoReturnReason::NoResponse)
                        .map(|jid| format!("\n{}", how_to_look_up(jid))),
                );
                self.print([(id, text)], true)
            }
        }
    }

    fn print(
        &self,
        entries: impl IntoIterator<Item = (impl Pack, impl Pack)>,
        has_failed: bool,
    ) -> Result<(), Failure> {
        let document = Outcome::of_entries(entries, Status::Success)?.document;
        let printer = self.context.printer;
        self.context.console.above_progress(|| {
            if self.holds_states {
                printer.print_states(&document)
            } else {
                printer.print_result(&document, has_failed)
            }
        })
    }

    fn is_static(&self) -> bool {
        self.flags.is_static || self.context.printer.needs_all_at_once()
    }

    fn show_progress(&self) {
        let total = self.returned + self.silent.len() + self.awaited.len() + self.queued.len();
        match self.flags.progress {
            true if std::io::stderr().is_terminal() => {
                self.context
                    .console
                    .progress("returned", self.returned, total)
            }
            true => self
                .context
                .console
                .line(&format!("{}/{total} returned", self.returned)),
            false => {}
        }
    }

    /// The command ends early, and the minions carry on.
    pub(super) fn abandon(self) -> Result<(), Failure> {
        let console = self.context.console;
        console.clear_progress();
        if !self.held.is_empty() {
            self.print(&self.held, false)?;
        }
        self.note_queued();
        if !self.awaited.is_empty() {
            console.note(&format!(
                "no return yet, and perhaps still running: {}",
                first_few(&Vec::from_iter(self.awaited.keys()))
            ));
        }
        for jid in BTreeSet::from_iter(self.awaited.values().flatten()) {
            let advice = format!("This job's jid is: {jid}\n{}", how_to_look_up(jid));
            for line in advice.lines() {
                console.line(line);
            }
        }
        Ok(())
    }

    fn note_queued(&self) {
        if !self.queued.is_empty() {
            self.context.console.note(&format!(
                "the job was not sent to {}",
                first_few(&Vec::from_iter(&self.queued))
            ));
        }
    }

    pub(super) fn finish(self) -> Result<Exit, Failure> {
        let console = self.context.console;
        console.clear_progress();
        if !self.unmatched.is_empty() {
            console.note(&format!(
                "unknown, and found that they do not match: {}",
                first_few(&self.unmatched)
            ));
        }
        let all_declined = !self.unmatched.is_empty() && self.returned + self.silent.len() == 0;
        if self.has_undecided && !self.has_matched {
            let nothing = Outcome::of(Fields::new(), Status::Success)?.document;
            self.context.printer.print(&nothing)?;
            return Ok(Exit::Failed);
        }
        if !self.has_matched || all_declined {
            self.say(&format!(
                "{NO_MATCH}{}",
                if all_declined {
                    ""
                } else {
                    " No command was sent, no jid was assigned."
                }
            ))?;
            self.context
                .printer
                .print(&Outcome::of(Fields::new(), Status::Success)?.document)?;
            console.line(NO_RETURN);
            return Ok(Exit::NothingMatched);
        }
        if self.is_static() {
            self.print(&self.held, !self.failed.is_empty())?;
        }
        self.note_queued();
        if !self.flags.is_async
            && (self.flags.summary || self.context.config.flag("cli_summary")?.unwrap_or(false))
        {
            self.say(&self.summary())?;
        }
        let is_complete =
            self.queued.is_empty() && (self.silent.is_empty() || self.flags.hide_timeout);
        if is_complete && self.failed.is_empty() {
            return Ok(if self.has_undecided {
                Exit::Failed
            } else {
                Exit::Success
            });
        }
        console.line("ERROR: Minions returned with non-zero exit code");
        Ok(Exit::Failed)
    }

    fn summary(&self) -> String {
        let missing = self.silent.len() + self.queued.len();
        let mut text = format!(
            "\n\n{RULE}\nSummary\n{RULE}\n# of minions targeted: {}\n# of minions returned: {}\n\
             # of minions that did not return: {missing}\n# of minions with errors: {}\n",
            self.returned + missing,
            self.returned,
            self.failed.len()
        );
        let silent = |is_absent: bool| {
            Vec::from_iter(
                self.silent
                    .iter()
                    .filter(|(_, why)| why.is_absence() == is_absent)
                    .map(|(id, _)| id),
            )
        };
        let lists = [
            ("not connected", silent(true)),
            ("not responding", silent(false)),
            ("with failures", Vec::from_iter(&self.failed)),
        ];
        for (label, ids) in lists
            .into_iter()
            .filter(|(_, ids)| self.flags.verbose && !ids.is_empty())
        {
            let names = Vec::from_iter(ids.into_iter().map(MinionId::as_str)).join(" ");
            text += &format!("Minions {label}: {}\n", names.replace('\n', "?"));
        }
        text + RULE
    }
}
