//! The grains that Python Salt finds. A minion has them once it has needed Python, or if the site has
//! grains written in it.
//!
//! They are saved, so that the next start and each call have the same without starting Python. The file is a
//! msgpack map of `format`, `release`, `salts` and `custom`.

use std::path::PathBuf;

use salt_rs_model::{Fields, Map, Pack, Packed, Value, View, files};
use salt_rs_python::Call;
use tracing::error;

use super::Python;
use crate::error::BoxedError;
use crate::state::Minion;

const FORMAT: u32 = 1;
/// States test these to learn what the Salt that runs them can do.
const ABOUT_SALT: [&str; 2] = ["saltversion", "saltversioninfo"];

/// Why grains are collected.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    /// There are none yet.
    Any,
    /// They may have changed.
    Fresh,
    /// Python Salt is about to run a function.
    OfPython,
}

pub(crate) struct PythonGrains {
    /// Those of Salt's own modules.
    salts: Map,
    /// Those of the site's, by function.
    custom: Map,
    release: Option<String>,
}

impl PythonGrains {
    fn file(minion: &Minion) -> PathBuf {
        minion.settings.own_dir("python-grains")
    }

    pub(crate) fn are_saved(minion: &Minion) -> bool {
        minion.python.is_some() && Self::file(minion).exists()
    }

    fn of(found: View<'_>, release: Option<String>) -> Self {
        let map = |name| {
            found
                .get(name)
                .and_then(View::as_map)
                .into_iter()
                .flatten()
                .collect()
        };
        Self {
            salts: map("salts"),
            custom: map("custom"),
            release,
        }
    }

    /// A file that cannot be read is made again.
    fn load(minion: &Minion) -> Option<Self> {
        let saved = Packed::new(std::fs::read(Self::file(minion)).ok()?).ok()?;
        let saved = saved.view();
        let is_known = saved.get("format").and_then(View::as_int) == Some(FORMAT);
        is_known.then(|| Self::of(saved, saved.text("release").map(String::from)))
    }

    fn save(&self, minion: &Minion) {
        let record = Fields::new()
            .with("format", FORMAT)
            .with("release", &self.release)
            .with("salts", &self.salts)
            .with("custom", &self.custom);
        if let Err(error) = files::replace(&Self::file(minion), &record.to_msgpack(), 0o600) {
            error!("cannot save the grains of Python Salt for the next start: {error}");
        }
    }

    /// Adds those of Salt's own that `grains` lacks.
    pub(crate) fn fill_in(&self, grains: &mut Map) {
        for (name, value) in self.salts.iter() {
            if grains.get(name).is_none()
                || name.as_str().is_some_and(|name| ABOUT_SALT.contains(&name))
            {
                grains.insert(name, value);
            }
        }
    }

    /// The site's own, in the order that they are laid over the rest.
    pub(crate) fn custom(&self) -> impl Iterator<Item = &Map> {
        self.custom.iter().filter_map(|(_, grains)| grains.as_map())
    }
}

impl Python {
    /// `known` are the grains of the host. After a failure, the saved ones stay. This blocks.
    pub(crate) fn grains(
        &self,
        minion: &Minion,
        known: &Map,
        wanted: Wanted,
    ) -> Option<PythonGrains> {
        let saved = PythonGrains::load(minion);
        let release = self.interpreter.release();
        let is_due = self.has_custom_grains(minion)
            || match &saved {
                Some(saved) => wanted == Wanted::Fresh || saved.release != release,
                None => wanted == Wanted::OfPython,
            };
        let can_wait = wanted == Wanted::Any && self.starts_on_saved_grains && saved.is_some();
        if !is_due || can_wait {
            return saved;
        }
        let collect = || -> Result<Packed, BoxedError> {
            let host = self.host(minion)?;
            let earlier = saved
                .as_ref()
                .map_or_else(Map::default, |saved| saved.custom.clone());
            let arguments = Fields::new().with("known", known).with("earlier", earlier);
            Ok(host
                .start()?
                .call(Call::new("grains.collect", arguments).within(host.timeout))?)
        };
        match collect() {
            Ok(found) => {
                let grains = PythonGrains::of(found.view(), release);
                grains.save(minion);
                Some(grains)
            }
            Err(cause) => {
                error!("the grains of Python Salt stay as they were: {cause}");
                saved
            }
        }
    }

    fn has_custom_grains(&self, minion: &Minion) -> bool {
        let mut synced = self
            .synced
            .join("grains")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        synced.any(|entry| entry.file_name() != "__pycache__")
            || minion
                .config
                .value("grains_dirs")
                .is_some_and(Value::is_truthy)
    }
}
