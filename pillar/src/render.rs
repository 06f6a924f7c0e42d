//! Finding a pillar file, and turning it into data through its renderers.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use salt_rs_model::{Map, Value};
use salt_rs_roots::{Listing, Snapshot};

use crate::data::{JsonError, YamlError, load_json, load_yaml};
use crate::error::Problem;
use crate::file::{File, OpenError};
use crate::gpg::{Decryption, DecryptionError};
use crate::jinja::{self, Defaults, Jinja};
use crate::session::Session;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Renderer {
    Jinja,
    Yaml,
    Json,
    Gpg,
    Other(String),
}

/// The renderers in a setting such as `jinja|yaml`, or the older `yaml_jinja`.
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

/// The files of one compilation.
pub(crate) struct Files {
    pub(crate) session: Arc<Session>,
    jinja: Jinja,
    pillar: Map,
}

/// Why a file did not render. Each message starts with the file's description.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RenderError {
    #[error(transparent)]
    Template(#[from] jinja::Error),
    #[error("{place}, {source}")]
    Yaml { place: String, source: YamlError },
    #[error("{place}: {source}")]
    Json { place: String, source: JsonError },
    #[error("{file}: {source}")]
    Undecrypted {
        file: Arc<str>,
        source: DecryptionError,
    },
    #[error("{file}: it decrypts to binary data")]
    DecryptsToBinary { file: Arc<str> },
    #[error("{file}, line 1: salt-rs does not support the renderer '{name}'")]
    UnsupportedRenderer { file: Arc<str>, name: String },
    #[error("{file}, line 1: only gpg can follow yaml or json")]
    RendererAfterData { file: Arc<str> },
    #[error("{file}: it does not render to a dictionary")]
    NotAMap { file: Arc<str> },
}

impl RenderError {
    /// What salt-rs lacks cannot always be told from a mistake: both look like an unknown name, or like
    /// bad syntax. A mistake fails in Salt too.
    fn may_work_in_salt(&self) -> bool {
        match self {
            Self::Template(error) => !error.is_final,
            Self::Yaml { .. }
            | Self::Json { .. }
            | Self::UnsupportedRenderer { .. }
            | Self::RendererAfterData { .. } => true,
            Self::Undecrypted { .. } | Self::DecryptsToBinary { .. } | Self::NotAMap { .. } => {
                false
            }
        }
    }
}

/// A file that did not render.
pub(crate) struct Failure {
    pub(crate) cause: Box<RenderError>,
    /// The file's data, if all that failed was decrypting some of it.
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
        for name in file_names(sls) {
            if let Some(file) = self.open(environment, &name)? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// Whether `sls` exists. One that cannot be looked up counts, so that opening it says why.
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

    /// Every SLS name in `environment`. What cannot be read is reported, and the rest is still listed.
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

    /// The data of `file`. `sls` is `None` for a top file, and `defaults` are more variables for Jinja.
    pub(crate) fn render(
        &self,
        file: &File,
        sls: Option<&str>,
        defaults: &Defaults,
    ) -> Result<Map, Failure> {
        self.session.deadline.start_source();
        let mut decryption = Decryption::new(&self.session);
        let usual = &self.session.settings.renderers;
        let rendered = self.run_renderers(file, usual, sls, defaults, &mut decryption);
        self.note_for_python(&rendered);
        let rendered = rendered.and_then(|stage| match stage {
            Stage::Data(Value::Map(map)) => Ok(map),
            Stage::Data(nothing) if !nothing.is_truthy() => Ok(Map::default()),
            _ => Err(RenderError::NotAMap {
                file: file.description.clone(),
            }),
        });
        let Some(source) = decryption.failure() else {
            return rendered.map_err(|cause| Failure {
                cause: Box::new(cause),
                kept: None,
            });
        };
        let file = file.description.clone();
        Err(Failure {
            cause: Box::new(RenderError::Undecrypted { file, source }),
            // Salt 3006 goes on with the message in place, so the file's other keys count there.
            kept: rendered.ok(),
        })
    }

    /// The text or the data that a file renders to, where it need not be a map. The `usual` renderers
    /// are for one that names none.
    pub(crate) fn render_to_value(
        &self,
        file: &File,
        usual: &[Renderer],
        variables: &Defaults,
    ) -> Result<Value, RenderError> {
        if file.text.trim().is_empty() {
            return Ok(Map::default().into());
        }
        let mut decryption = Decryption::new(&self.session);
        let rendered = self.run_renderers(file, usual, None, variables, &mut decryption);
        self.note_for_python(&rendered);
        if let Some(source) = decryption.failure() {
            let file = file.description.clone();
            return Err(RenderError::Undecrypted { file, source });
        }
        Ok(match rendered? {
            Stage::Text(text) => text.into(),
            Stage::Data(data) if data.is_truthy() => data,
            Stage::Data(_) => Map::default().into(),
        })
    }

    fn note_for_python(&self, rendered: &Result<Stage, RenderError>) {
        if let Err(error) = rendered
            && error.may_work_in_salt()
        {
            self.session.try_in_python(error);
        }
    }

    fn run_renderers(
        &self,
        file: &File,
        usual: &[Renderer],
        sls: Option<&str>,
        defaults: &Defaults,
        decryption: &mut Decryption<'_>,
    ) -> Result<Stage, RenderError> {
        let description = || file.description.clone();
        // After a template, lines are no longer the file's.
        let place = |text: &str| {
            if text == file.text {
                file.description.to_string()
            } else {
                format!("{}, as rendered", file.description)
            }
        };
        let own = renderers_named_in(&file.text);
        let mut stage = Stage::Text(file.text.clone());
        for renderer in own.as_deref().unwrap_or(usual) {
            stage = match (renderer, stage) {
                (Renderer::Jinja, Stage::Text(text)) => {
                    Stage::Text(self.jinja.render(file, &text, sls, defaults)?)
                }
                (Renderer::Yaml, Stage::Text(text)) => match load_yaml(&text) {
                    Ok(data) => Stage::Data(data),
                    Err(source) => {
                        let place = place(&text);
                        return Err(RenderError::Yaml { place, source });
                    }
                },
                (Renderer::Json, Stage::Text(text)) => match load_json(without_shebang(&text)) {
                    Ok(data) => Stage::Data(data),
                    Err(source) => {
                        let place = place(&text);
                        return Err(RenderError::Json { place, source });
                    }
                },
                (Renderer::Gpg, Stage::Text(text)) => match decryption.apply(text.into()) {
                    Value::Str(text) => Stage::Text(text),
                    _ => {
                        return Err(RenderError::DecryptsToBinary {
                            file: description(),
                        });
                    }
                },
                (Renderer::Gpg, Stage::Data(data)) => Stage::Data(decryption.apply(data)),
                (Renderer::Other(name), _) => {
                    return Err(RenderError::UnsupportedRenderer {
                        file: description(),
                        name: name.clone(),
                    });
                }
                (_, Stage::Data(_)) => {
                    return Err(RenderError::RendererAfterData {
                        file: description(),
                    });
                }
            };
        }
        Ok(stage)
    }
}

/// The renderers after `#!` on the first line, unless that line names a program.
pub(crate) fn renderers_named_in(text: &str) -> Option<Vec<Renderer>> {
    let line = text.lines().next()?.strip_prefix("#!")?;
    (!line.starts_with('/')).then(|| pipeline(line))
}

/// `text` with a first line of `#!` left blank, so that the other lines keep their numbers.
fn without_shebang(text: &str) -> &str {
    if !text.starts_with("#!") {
        return text;
    }
    text.find('\n').map_or("", |end| &text[end..])
}

/// The files that may hold `sls`, in the order that they are tried.
fn file_names(sls: &str) -> [String; 2] {
    [".sls", "/init.sls"].map(|ending| sls.replace('.', "/") + ending)
}
