//! Stands in for `watch` where there is no inotify.

use std::path::Path;

#[derive(Debug)]
pub(super) enum FolderWatch {}

impl FolderWatch {
    pub(super) fn on<'a>(_: impl ExactSizeIterator<Item = &'a Path>) -> Option<Self> {
        None
    }

    pub(super) fn is_quiet(&self) -> bool {
        match *self {}
    }
}
