//! One kind of data of every row, and the index of it.

use salt_rs_cache::Unreadable;
use salt_rs_model::Packed;
use salt_rs_targeting::Index;

use crate::storage::layout::Kind;

pub(super) struct Table {
    pub(super) kind: Kind,
    pub(super) index: Index,
    cells: Vec<Cell>,
    /// How many more bytes of data fit. `None` once they did not, and none is kept.
    room: Option<usize>,
}

#[derive(Clone)]
enum Cell {
    Absent,
    Damaged(Unreadable),
    Kept(Packed),
    NotKept,
}

impl Table {
    pub(super) fn new(kind: Kind, budget: usize) -> Self {
        Self {
            kind,
            index: Index::default(),
            cells: Vec::new(),
            room: Some(budget).filter(|bytes| *bytes > 0),
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.room.is_some()
    }

    pub(super) fn is_usable(&self, row: usize) -> bool {
        matches!(self.cells.get(row), Some(Cell::Kept(_) | Cell::NotKept))
    }

    pub(super) fn data(&self, row: usize) -> Option<&Packed> {
        match self.cells.get(row)? {
            Cell::Kept(data) => Some(data),
            _ => None,
        }
    }

    pub(super) fn damage(&self, row: usize) -> Option<&Unreadable> {
        match self.cells.get(row)? {
            Cell::Damaged(cause) => Some(cause),
            _ => None,
        }
    }

    pub(super) fn set(&mut self, row: usize, data: Result<Option<Packed>, Unreadable>) {
        self.cells
            .resize(self.cells.len().max(row + 1), Cell::Absent);
        let old = self.data(row).cloned();
        let new = data.as_ref().ok().and_then(Option::as_ref);
        if let Some(room) = self.room {
            let bytes = |data: Option<&Packed>| data.map_or(0, |data| data.as_bytes().len());
            self.room = (room + bytes(old.as_ref())).checked_sub(bytes(new));
            match self.room {
                None => self.keep_nothing(),
                Some(_) if self.kind.source().is_some() => {
                    self.index.replace(row, old.as_ref(), new)
                }
                Some(_) => {}
            }
        }
        self.cells[row] = match data {
            Err(cause) => Cell::Damaged(cause),
            Ok(None) => Cell::Absent,
            Ok(Some(data)) if self.is_whole() => Cell::Kept(data),
            Ok(Some(_)) => Cell::NotKept,
        };
    }

    fn keep_nothing(&mut self) {
        self.index = Index::default();
        let kept = self
            .cells
            .iter_mut()
            .filter(|cell| matches!(cell, Cell::Kept(_)));
        for cell in kept {
            *cell = Cell::NotKept;
        }
    }
}
