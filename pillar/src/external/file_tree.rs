//! `file_tree`: the files under `hosts/<id>` and `nodegroups/<name>`, as maps of their contents.

use std::io;
use std::path::{Path, PathBuf};

use salt_rs_model::{Config, ConfigError, MAX_DEPTH, Map, Packed, Value};
use salt_rs_roots::is_absence;
use salt_rs_targeting::NamePattern;

use super::{ExtPillar, LoadFailure, SETTING, bind, nodegroups};
use crate::deadline::OutOfTime;
use crate::file::{OpenError, RawFile};
use crate::jinja::Defaults;
use crate::render::{self, Files, RenderError, Renderer};
use crate::session::Session;

const PARAMETERS: [&str; 8] = [
    "root_dir",
    "follow_dir_links",
    "debug",
    "keep_newline",
    "render_default",
    "renderer_blacklist",
    "renderer_whitelist",
    "template",
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileTreeError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Render(#[from] Box<RenderError>),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    OutOfTime(#[from] OutOfTime),
    #[error("{0} is not a folder")]
    NoFolder(PathBuf),
    #[error("a root_dir that is not absolute needs a pillarenv")]
    NoPillarenv,
    #[error("{0}: with template: True, it needs a first line such as #!jinja, or render_default")]
    NoRenderer(String),
    #[error("{0}: the files are past the limit of 64 MiB, or of {MAX_DEPTH} levels")]
    TooLarge(PathBuf),
}

struct FileTree {
    root: PathBuf,
    follows_folder_links: bool,
    /// The files whose last newline is kept.
    keeps_newline: Vec<NamePattern>,
    is_template: bool,
    renderers: Option<Vec<Renderer>>,
}

pub(super) fn new(config: &Config, arguments: &Value) -> Result<Box<dyn ExtPillar>, ConfigError> {
    let tree = FileTree::from_options(&bind(config, &PARAMETERS, arguments)?);
    let tree = tree.map_err(|error| config.error(SETTING, format!("file_tree: {error}")))?;
    Ok(Box::new(tree))
}

impl FileTree {
    fn from_options(options: &Config) -> Result<Self, ConfigError> {
        for name in ["renderer_blacklist", "renderer_whitelist"] {
            if options.value(name).is_some_and(Value::is_truthy) {
                return Err(options.error(name, "salt-rs does not support limiting renderers"));
            }
        }
        let globs = match options.value("keep_newline") {
            Some(Value::List(_)) => options.texts("keep_newline")?,
            _ if options.flag("keep_newline")? == Some(true) => vec!["*".into()],
            _ => Vec::new(),
        };
        let root = options.nonempty_text("root_dir")?;
        let renderers = options.nonempty_text("render_default")?;
        Ok(Self {
            root: (root.ok_or_else(|| options.error("root_dir", "it is missing"))?).into(),
            follows_folder_links: options.flag("follow_dir_links")?.unwrap_or(false),
            keeps_newline: globs.iter().map(|glob| NamePattern::glob(glob)).collect(),
            is_template: options.flag("template")?.unwrap_or(false),
            renderers: renderers.as_deref().map(render::pipeline),
        })
    }

    /// A relative root is looked for in each folder of the `pillarenv`, and need not be in all.
    fn roots(&self, session: &Session) -> Result<Vec<PathBuf>, FileTreeError> {
        if self.root.is_absolute() {
            if !is_folder(&self.root)? {
                return Err(FileTreeError::NoFolder(self.root.clone()));
            }
            return Ok(vec![self.root.clone()]);
        }
        let pillarenv = session.scope.pillarenv.as_ref();
        let snapshot = session.snapshot(pillarenv.ok_or(FileTreeError::NoPillarenv)?)?;
        let folders = snapshot.into_iter().flat_map(|files| files.origins());
        Ok(Vec::from_iter(
            folders.map(|folder| Path::new(&folder).join(&self.root)),
        ))
    }
}

impl ExtPillar for FileTree {
    fn load(&self, session: &Session) -> Result<Map, LoadFailure> {
        let mut walk = Walk {
            tree: self,
            session,
            bytes: 0,
        };
        let mut pillar = Map::default();
        for root in self.roots(session)? {
            let of_group = |name: &str| root.join("nodegroups").join(name);
            // One that cannot be looked at is wanted, so that reading it gives the error.
            let is_wanted = |name: &str| is_folder(&of_group(name)).unwrap_or(true);
            let groups = nodegroups::among(session, is_wanted)?;
            let own = root.join("hosts").join(session.request.id.as_str());
            for folder in groups.into_iter().map(of_group).chain([own]) {
                if is_folder(&folder).map_err(FileTreeError::from)? {
                    pillar.merge(walk.read_folder(&folder, ".", 0)?, false);
                }
            }
        }
        Ok(pillar)
    }
}

struct Walk<'a> {
    tree: &'a FileTree,
    session: &'a Session,
    bytes: usize,
}

impl Walk<'_> {
    /// `place` is the folder as the patterns of `keep_newline` see it, where the top is `.`.
    fn read_folder(
        &mut self,
        path: &Path,
        place: &str,
        depth: usize,
    ) -> Result<Map, FileTreeError> {
        let mut entries = fs_err::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs_err::DirEntry::file_name);
        let mut folder = Map::default();
        for entry in entries {
            self.session.deadline.time_left()?;
            let path = entry.path();
            if depth > MAX_DEPTH || self.bytes > Packed::MAX_BYTES {
                return Err(FileTreeError::TooLarge(path));
            }
            let name = entry.file_name().to_string_lossy().into_owned();
            let place = format!("{place}/{name}");
            if !is_folder(&path)? {
                if let Some(file) = RawFile::at(&path)? {
                    folder.insert(name, self.read_file(file, &place)?);
                }
            } else if entry.file_type()?.is_symlink() && !self.tree.follows_folder_links {
                folder.insert(name, Map::default());
            } else {
                let place = place.strip_prefix("./").unwrap_or(&place);
                folder.insert(name, self.read_folder(&path, place, depth + 1)?);
            }
        }
        Ok(folder)
    }

    fn read_file(&mut self, mut file: RawFile, place: &str) -> Result<Value, FileTreeError> {
        self.bytes += file.bytes.len();
        if !(self.tree.keeps_newline.iter()).any(|pattern| pattern.matches(place)) {
            file.bytes.pop_if(|last| *last == b'\n');
        }
        if !self.tree.is_template {
            let text = String::from_utf8(file.bytes);
            return Ok(text.map_or_else(|binary| Value::Bytes(binary.into_bytes()), Value::Str));
        }
        let file = file.decoded("base")?;
        let renderers = match &self.tree.renderers {
            Some(renderers) => renderers.as_slice(),
            None if render::renderers_named_in(&file.text).is_some() => &[],
            None => return Err(FileTreeError::NoRenderer(file.description.to_string())),
        };
        let files = Files::new(&self.session.for_state_files()?);
        let variables = Defaults::outside_pillar(&Map::default());
        Ok((files.render_to_value(&file, renderers, &variables)).map_err(Box::new)?)
    }
}

fn is_folder(path: &Path) -> io::Result<bool> {
    match fs_err::metadata(path) {
        Ok(found) => Ok(found.is_dir()),
        Err(error) if is_absence(&error) => Ok(false),
        Err(error) => Err(error),
    }
}
