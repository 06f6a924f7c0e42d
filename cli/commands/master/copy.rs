//! `salt-rs cp`: copying files to minions, as jobs of `cp.recv` or `cp.recv_chunked`.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::TryStreamExt;
use salt_rs_fleet::{Outcome, Status, first_few};
use salt_rs_master::control::Client;
use salt_rs_master::jobs::{
    Call, FunctionCall, JobRequest, JobUpdate, Selector, Standing, TargetText,
};
use salt_rs_model::{MAX_DEPTH, Map, MinionId, Value, args};

use super::job::reason;
use super::{Context, NO_MATCH};
use crate::exit::{Exit, Failure};
use crate::flags::CopyFlags;

/// The most that goes in one job. Each is also kept in the job cache.
const MAX_JOB_BYTES: u64 = 8 << 20;
const CHUNK_BYTES: u64 = 1 << 20;
const SILENCE: &str = "Minion did not return.";

/// What each minion returned.
type Returns = BTreeMap<MinionId, Value>;

struct Sender<'a> {
    context: &'a Context<'a>,
    client: Client,
    /// Whether a connected minion stayed unknown, and so may have been passed over wrongly.
    has_undecided: bool,
}

pub(super) async fn run(context: &Context<'_>, flags: &CopyFlags) -> Result<Exit, Failure> {
    let (kind, text) = flags.kind.read(&flags.target);
    let selector = Selector::Target(TargetText::new(kind, &text));
    let mut sender = Sender {
        context,
        client: Client::new(context.config)?,
        has_undecided: false,
    };
    context.printer.open()?;
    let returns = if flags.chunked {
        sender.copy_in_chunks(selector, flags).await?
    } else {
        let keywords = Map::default()
            .with("files", read_texts(&flags.sources)?)
            .with("dest", flags.destination.as_str());
        sender.send(selector, "cp.recv", keywords).await?
    };
    let is_copied = |value: &Value| {
        (value.as_map()).is_some_and(|files| files.iter().all(|(_, result)| *result == true.into()))
    };
    let has_failed = sender.has_undecided || !returns.values().all(is_copied);
    let document = Outcome::of_entries(&returns, Status::Success)?.document;
    context.printer.print_result(&document, has_failed)?;
    if has_failed {
        return Err(Exit::Failed.because("not every minion has every file"));
    }
    if returns.is_empty() {
        context.console.line(NO_MATCH);
        return Ok(Exit::NothingMatched);
    }
    Ok(Exit::Success)
}

fn unreadable(error: io::Error) -> Failure {
    Exit::Failed.because(error)
}

/// The contents of each file, by its path.
fn read_texts(paths: &[PathBuf]) -> Result<Map, Failure> {
    let mut texts = Map::default();
    let mut bytes = 0;
    for path in paths {
        let needs_chunks =
            |why| Exit::Failed.because(format!("{} {why}; add --chunked", path.display()));
        let file = fs_err::metadata(path).map_err(unreadable)?;
        bytes += file.len();
        if !file.is_file() {
            return Err(needs_chunks("is not a file"));
        }
        if bytes > MAX_JOB_BYTES {
            return Err(needs_chunks("does not fit in one job"));
        }
        let text = String::from_utf8(fs_err::read(path).map_err(unreadable)?);
        texts.insert(
            path.display().to_string(),
            text.map_err(|_| needs_chunks("is not UTF-8"))?,
        );
    }
    Ok(texts)
}

/// A file or an empty folder, and its name from the source that it was found under.
struct Item {
    path: PathBuf,
    name: PathBuf,
    /// `None` for a folder.
    mode: Option<u32>,
}

fn find_items(path: &Path, name: PathBuf, items: &mut Vec<Item>) -> io::Result<()> {
    let found = fs_err::metadata(path)?;
    let problem = |what| io::Error::other(format!("{} {what}", path.display()));
    let mut mode = None;
    if found.is_file() {
        mode = Some(found.permissions().mode() & 0o7777);
    } else if !found.is_dir() {
        return Err(problem("is neither a file nor a folder"));
    } else if name.components().count() > MAX_DEPTH {
        return Err(problem("is nested too deep"));
    } else {
        let mut entries = fs_err::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs_err::DirEntry::file_name);
        for entry in &entries {
            find_items(&entry.path(), name.join(entry.file_name()), items)?;
        }
        if !entries.is_empty() {
            return Ok(());
        }
    }
    let path = path.into();
    items.push(Item { path, name, mode });
    Ok(())
}

impl Sender<'_> {
    /// Keywords keep a path or a chunk that has a `=` from being taken for one.
    async fn send(
        &mut self,
        selector: Selector,
        function: &str,
        keywords: Map,
    ) -> Result<Returns, Failure> {
        let call = FunctionCall::new(function, &args::join(Vec::new(), keywords))?;
        let mut request = JobRequest::new(selector, Call::new(vec![call]));
        request.waiting.timeout = self.context.timeout;
        let mut returns = Returns::new();
        let mut updates = self.client.submit(request);
        while let Some(update) = updates.try_next().await? {
            match update {
                JobUpdate::Note(note) => self.context.console.note(&note),
                JobUpdate::Undecided(ids) => {
                    self.has_undecided = true;
                    let note = format!(
                        "left out, as they are connected and still unknown: {}",
                        first_few(&ids)
                    );
                    self.context.console.note(&note);
                }
                JobUpdate::Returned(answer) if answer.standing == Standing::Expected => {
                    returns.insert(answer.id, answer.value.view().into());
                }
                JobUpdate::Silent { id, why, .. } => {
                    returns.insert(id, format!("{SILENCE} [{}]", reason(why)).into());
                }
                JobUpdate::Sent { .. } | JobUpdate::Returned(_) => {}
            }
        }
        Ok(returns)
    }

    async fn copy_in_chunks(
        &mut self,
        mut selector: Selector,
        flags: &CopyFlags,
    ) -> Result<Returns, Failure> {
        let mut items = Vec::new();
        for source in &flags.sources {
            // As in Salt, a folder that ends in `/` stands for what it holds.
            let is_contents = source.as_os_str().as_encoded_bytes().ends_with(b"/");
            let name = source
                .file_name()
                .filter(|_| !is_contents)
                .unwrap_or_default();
            find_items(source, name.into(), &mut items).map_err(unreadable)?;
        }
        let destination = &flags.destination;
        let is_into_folder = destination.ends_with(['/', '\\'])
            || !matches!(&items[..], [only] if only.mode.is_some() && flags.sources.contains(&only.path));
        let mut results = BTreeMap::<MinionId, Map>::new();
        for item in &items {
            let place = if is_into_folder {
                Path::new(destination)
                    .join(&item.name)
                    .display()
                    .to_string()
            } else {
                destination.clone()
            };
            let returns = self.copy_item(selector, item, &place).await?;
            // The target is judged once, and nobody waits again for a minion that is not there.
            let answered = returns.iter().filter(|(_, value)| !is_silence(value));
            selector = Selector::Ids(answered.map(|(id, _)| id.clone()).collect());
            for (id, value) in returns {
                results.entry(id).or_default().insert(place.as_str(), value);
            }
        }
        Ok(results
            .into_iter()
            .map(|(id, files)| (id, files.into()))
            .collect())
    }

    /// A minion that fails on one chunk is sent no more of the file, and keeps that failure.
    async fn copy_item(
        &mut self,
        mut selector: Selector,
        item: &Item,
        place: &str,
    ) -> Result<Returns, Failure> {
        const FUNCTION: &str = "cp.recv_chunked";
        let keywords = Map::default().with("dest", place);
        let Some(mode) = item.mode else {
            return self
                .send(selector, FUNCTION, keywords.with("chunk", Value::Null))
                .await;
        };
        let size = self
            .context
            .config
            .number("salt_cp_chunk_size", 1..=MAX_JOB_BYTES)?;
        let mut file = fs_err::File::open(&item.path).map_err(unreadable)?;
        let mut all = Returns::new();
        for is_later in std::iter::once(false).chain(std::iter::repeat(true)) {
            let mut chunk = Vec::new();
            let reading = (&mut file)
                .take(size.unwrap_or(CHUNK_BYTES))
                .read_to_end(&mut chunk);
            if reading.map_err(unreadable)? == 0 && is_later {
                break;
            }
            let keywords = (keywords.clone())
                .with("chunk", BASE64_STANDARD.encode(chunk))
                .with("append", is_later)
                .with("compressed", false)
                .with("mode", Value::Int(mode.into()));
            all.extend(self.send(selector, FUNCTION, keywords).await?);
            let complete = all.iter().filter(|(_, value)| **value == true.into());
            let ids = Vec::from_iter(complete.map(|(id, _)| id.clone()));
            if ids.is_empty() {
                break;
            }
            selector = Selector::Ids(ids);
        }
        Ok(all)
    }
}

fn is_silence(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.starts_with(SILENCE))
}
