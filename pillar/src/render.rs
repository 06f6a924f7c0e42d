//! From a file under the roots to data, through its renderers.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::Arc;

use salt_rs_model::{Map, Value, text};
use salt_rs_roots::{Listing, Snapshot};

use crate::compiler::Session;
use crate::data::{load_json, load_yaml};
use crate::error::Problem;
use crate::gpg::Decryption;
use crate::jinja::{Defaults, Jinja};

/// For a file, and for what a template makes of it.
pub(crate) const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Renderer {
    Jinja,
    Yaml,
    Json,
    Gpg,
    Other(String),
}

/// Reads such as `jinja|yaml`, or the older `yaml_jinja`.
pub(crate) fn pipeline(text: &str) -> Vec<Renderer> {
    let named = |name: &str| match name.trim() {
        "jinja" => Renderer::Jinja,
        "yaml" => Renderer::Yaml,
        "json" => Renderer::Json,
        "gpg" => Renderer::Gpg,
        other => Renderer::Other(other.into()),
    };
    match text
        .trim()
        .strip_suffix("_jinja")
        .filter(|first| matches!(*first, "yaml" | "json"))
    {
        Some(format) => vec![Renderer::Jinja, named(format)],
        None => text.split('|').map(named).collect(),
    }
}

/// Why a file has no text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("{file}: larger than the limit of {} MiB", MAX_TEXT_BYTES >> 20)]
    TooLarge { file: String },
    #[error("{file}: {source}")]
    NotText { file: String, source: io::Error },
}

pub(crate) struct File {
    pub(crate) environment: String,
    /// Under its root.
    pub(crate) name: String,
    /// Where an operator would find the file.
    pub(crate) description: Arc<str>,
    /// With no BOM, and no carriage returns at the ends of lines.
    pub(crate) text: String,
}

impl File {
    pub(crate) fn open(
        session: &Session,
        environment: &str,
        name: &str,
    ) -> Result<Option<Self>, OpenError> {
        let Some(snapshot) = session.snapshot(environment)? else {
            return Ok(None);
        };
        let Some(found) = snapshot.stat(name)? else {
            return Ok(None);
        };
        if found.size > MAX_TEXT_BYTES as u64 {
            return Err(OpenError::TooLarge {
                file: found.description,
            });
        }
        let mut bytes = Vec::with_capacity(found.size as usize);
        snapshot.open(&found)?.read_to_end(&mut bytes)?;
        let text = match io::read_to_string(text::Reader::new(bytes.as_slice())) {
            Ok(text) => text,
            Err(source) => {
                let file = found.description;
                return Err(OpenError::NotText { file, source });
            }
        };
        Ok(Some(Self {
            environment: environment.into(),
            name: found.name,
            description: found.description.into(),
            text: text.replace("\r\n", "\n"),
        }))
    }

    /// The file, with the first line that has `words` if any does. Rendered data has no lines of its own.
    pub(crate) fn place_of(&self, words: &str) -> String {
        let line = self
            .text
            .lines()
            .position(|line| line.contains(words) && !line.trim_start().starts_with('#'));
        self.place(line)
    }

    /// The file, with the line of its `include`, or that of `member` if it is written out there.
    pub(crate) fn place_of_include(&self, member: Option<&str>) -> String {
        let lines = || {
            let uncommented = |line| str::split(line, '#').next().unwrap_or_default();
            self.text.lines().map(uncommented).enumerate()
        };
        let is_key = |line: &str| {
            let key = line.split_once(':').map(|(key, _)| key);
            key.is_some_and(|key| key.trim_end().trim_matches(['"', '\'']) == "include")
        };
        let key = (lines().find(|(_, line)| is_key(line)))
            .or_else(|| lines().find(|(_, line)| is_key(line.trim_start())))
            .map(|(number, _)| number);
        let has_member = |line: &str| {
            line.split([' ', ',', ':', '[', ']', '{', '}', '"', '\''])
                .any(|word| Some(word) == member)
        };
        let own = key.and_then(|key| lines().skip(key).find(|(_, line)| has_member(line)));
        self.place(own.map(|(number, _)| number).or(key))
    }

    /// `line` counts from 0.
    fn place(&self, line: Option<usize>) -> String {
        match line {
            Some(line) => format!("{}, line {}", self.description, line + 1),
            None => self.description.to_string(),
        }
    }
}

/// The files of one compilation.
pub(crate) struct Files {
    pub(crate) session: Arc<Session>,
    jinja: Jinja,
    pillar: Map,
}

/// Why a file did not render.
pub(crate) struct Failure {
    pub(crate) cause: String,
    /// Its data, if all that failed was decrypting some of it.
    pub(crate) kept: Option<Map>,
}

enum Stage {
    Text(String),
    Data(Value),
}

impl Files {
    pub(crate) fn new(session: &Arc<Session>) -> Self {
        Self {
            jinja: Jinja::new(session, &Map::default()),
            session: session.clone(),
            pillar: Map::default(),
        }
    }

    /// The pillar that templates and targets see: none, unless external pillar came first.
    pub(crate) fn pillar(&self) -> &Map {
        &self.pillar
    }

    pub(crate) fn show_pillar(&mut self, pillar: Map) {
        self.jinja = Jinja::new(&self.session, &pillar);
        self.pillar = pillar;
    }

    fn is_known(&self, environment: &str) -> bool {
        self.session
            .scope
            .known
            .iter()
            .any(|known| known == environment)
    }

    /// `None` for an environment outside the request's scope, or one that does not exist.
    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        if !self.is_known(environment) {
            return Ok(None);
        }
        self.session.snapshot(environment)
    }

    pub(crate) fn open(&self, environment: &str, name: &str) -> Result<Option<File>, OpenError> {
        if !self.is_known(environment) {
            return Ok(None);
        }
        File::open(&self.session, environment, name)
    }

    pub(crate) fn open_sls(&self, environment: &str, sls: &str) -> Result<Option<File>, OpenError> {
        let mut found = file_names(sls)
            .into_iter()
            .map(|name| self.open(environment, &name));
        found.find_map(Result::transpose).transpose()
    }

    /// A folder that cannot be read counts, so that opening the file says why.
    pub(crate) fn has_sls(&self, environment: &str, sls: &str) -> bool {
        if sls.split('.').any(str::is_empty) {
            return false;
        }
        match self.snapshot(environment) {
            Ok(Some(snapshot)) => file_names(sls)
                .iter()
                .any(|name| !matches!(snapshot.stat(name), Ok(None))),
            Ok(None) => false,
            Err(_) => true,
        }
    }

    /// What cannot be read is reported, and the rest is still listed.
    pub(crate) fn sls_names(&self, environment: &str) -> BTreeSet<String> {
        let (listing, errors) = match self.snapshot(environment) {
            Ok(Some(snapshot)) => match snapshot.list("") {
                Ok(listing) => (listing, Vec::new()),
                Err(partial) => (*partial.readable, partial.errors),
            },
            Ok(None) => return BTreeSet::new(),
            Err(error) => (Listing::default(), vec![error]),
        };
        for error in errors {
            self.session
                .report(Problem::failed("Listing the pillar files", error));
        }
        let name = |file: &String| {
            Some(
                file.strip_suffix("/init.sls")
                    .or(file.strip_suffix(".sls"))?
                    .replace('/', "."),
            )
        };
        listing.files.iter().filter_map(name).collect()
    }

    /// `sls` is its name, unless it is a top file. `defaults` are more variables.
    pub(crate) fn render(
        &self,
        file: &File,
        sls: Option<&str>,
        defaults: &Defaults,
    ) -> Result<Map, Failure> {
        self.session.start_source();
        let mut decryption = Decryption::new(&self.session);
        let rendered = self.run_renderers(file, sls, defaults, &mut decryption);
        let undecrypted = decryption.failure();
        let undecrypted = undecrypted.map(|why| format!("{}: {why}", file.description));
        match (rendered, undecrypted) {
            (Ok(data), None) => Ok(data),
            // Salt 3006 goes on with the message in place, so the file's other keys count there.
            (Ok(kept), Some(cause)) => Err(Failure {
                cause,
                kept: Some(kept),
            }),
            (Err(cause), undecrypted) => Err(Failure {
                cause: undecrypted.unwrap_or(cause),
                kept: None,
            }),
        }
    }

    fn run_renderers(
        &self,
        file: &File,
        sls: Option<&str>,
        defaults: &Defaults,
        decryption: &mut Decryption<'_>,
    ) -> Result<Map, String> {
        let path = &file.description;
        let settings = &self.session.settings;
        let first_line = file
            .text
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("#!"));
        let own = first_line
            .filter(|line| !line.starts_with('/'))
            .map(pipeline);
        let mut stage = Stage::Text(file.text.clone());
        for renderer in own.as_ref().unwrap_or(&settings.renderers) {
            // After a template, lines are no longer the file's.
            let place = |text: &str| {
                if text == file.text {
                    path.to_string()
                } else {
                    format!("{path}, as rendered")
                }
            };
            stage = match (renderer, stage) {
                (Renderer::Jinja, Stage::Text(text)) => {
                    Stage::Text(self.jinja.render(file, &text, sls, defaults)?)
                }
                (Renderer::Yaml, Stage::Text(text)) => Stage::Data(
                    load_yaml(&text).map_err(|error| format!("{}, {error}", place(&text)))?,
                ),
                (Renderer::Json, Stage::Text(text)) => {
                    let json = if text.starts_with("#!") {
                        text.find('\n').map_or("", |end| &text[end..])
                    } else {
                        &text
                    };
                    Stage::Data(
                        load_json(json).map_err(|error| format!("{}: {error}", place(&text)))?,
                    )
                }
                (Renderer::Gpg, Stage::Text(text)) => match decryption.apply(text.into()) {
                    Value::Str(text) => Stage::Text(text),
                    _ => return Err(format!("{path}: it decrypts to binary data")),
                },
                (Renderer::Gpg, Stage::Data(data)) => Stage::Data(decryption.apply(data)),
                (Renderer::Other(name), _) => {
                    return Err(format!(
                        "{path}, line 1: salt-rs does not support the renderer '{name}'"
                    ));
                }
                (_, Stage::Data(_)) => {
                    return Err(format!("{path}, line 1: only gpg can follow yaml or json"));
                }
            };
        }
        match stage {
            Stage::Data(Value::Map(map)) => Ok(map),
            Stage::Data(nothing) if !nothing.is_truthy() => Ok(Map::default()),
            _ => Err(format!("{path}: it does not render to a dictionary")),
        }
    }
}

fn file_names(sls: &str) -> [String; 2] {
    [".sls", "/init.sls"].map(|ending| sls.replace('.', "/") + ending)
}
