//! From a key to the place of its slot, usually with one load. A general hash table takes two, one
//! after the other, and under a lock nothing hides them.
//!
//! Linear probing over four-byte cells: 16 bits of the key, which also say where the cell belongs,
//! and the place. Invariant: no empty cell lies between a cell and where it belongs.

/// No slot has this place, so it marks an empty cell.
const NOWHERE: u16 = u16::MAX;
const EMPTY: Cell = Cell { tag: 0, place: NOWHERE };

const MOST_HINTED: usize = 128;

#[derive(Clone, Copy)]
#[repr(align(4))]
struct Cell {
    tag: u16,
    place: u16,
}

#[derive(Default)]
pub(super) struct Index {
    /// While there are few keys: the likely place of each, by one byte of it. These stay in the
    /// processor's cache where the cells do not. One that is wrong only costs a probe.
    hints: Option<Box<[u8; 256]>>,
    cells: Box<[Cell]>,
}

#[inline(always)]
fn tag(key: u64) -> u16 {
    (key >> 48) as u16
}

/// Leaves a third empty, so that every probe ends soon.
fn cells_for(keys: usize) -> usize {
    (keys * 3).div_ceil(2)
}

impl Index {
    pub(super) const MOST_KEYS: usize = NOWHERE as usize;

    #[inline(always)]
    fn home(&self, tag: u16) -> usize {
        ((u64::from(tag) * self.cells.len() as u64) >> 16) as usize
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        if at + 1 < self.cells.len() { at + 1 } else { 0 }
    }

    /// The position and place of the first cell for `key` whose place is wanted.
    #[inline(always)]
    fn probe(&self, key: u64, is_wanted: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
        let mut at = self.home(tag(key));
        loop {
            let cell = self.cells.get(at).filter(|cell| cell.place != NOWHERE)?;
            if cell.tag == tag(key) && is_wanted(cell.place.into()) {
                return Some((at, cell.place.into()));
            }
            at = self.after(at);
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, key: u64, is_there: impl Fn(usize) -> bool) -> Option<usize> {
        self.probe(key, is_there).map(|(_, place)| place)
    }

    #[inline(always)]
    pub(super) fn likely_place(&self, key: u64) -> Option<usize> {
        Some(self.hints.as_ref()?[usize::from(tag(key) as u8)].into())
    }

    fn hint(&mut self, cell: Cell) {
        if let Some(hints) = &mut self.hints {
            hints[usize::from(cell.tag as u8)] = cell.place as u8;
        }
    }

    /// Slots are dense, so the new one's place is also the number of the others.
    pub(super) fn push(&mut self, key: u64, place: usize) {
        if self.cells.len() < cells_for(place + 1) {
            self.resize(place + 1);
        }
        self.put(Cell { tag: tag(key), place: place as u16 });
    }

    fn put(&mut self, cell: Cell) {
        let mut at = self.home(cell.tag);
        while self.cells[at].place != NOWHERE {
            at = self.after(at);
        }
        self.cells[at] = cell;
        self.hint(cell);
    }

    pub(super) fn relocate(&mut self, key: u64, from: usize, to: usize) {
        if let Some((at, _)) = self.probe(key, |place| place == from) {
            self.cells[at].place = to as u16;
            self.hint(self.cells[at]);
        }
    }

    pub(super) fn remove(&mut self, key: u64, place: usize) {
        let Some((mut at, _)) = self.probe(key, |other| other == place) else { return };
        self.cells[at] = EMPTY;
        // The cells that follow may have been pushed past this one.
        loop {
            at = self.after(at);
            match std::mem::replace(&mut self.cells[at], EMPTY) {
                Cell { place: NOWHERE, .. } => return,
                cell => self.put(cell),
            }
        }
    }

    pub(super) fn release_spare_memory(&mut self, keys: usize) {
        if self.cells.len() > 2 * cells_for(keys) {
            self.resize(keys);
        }
    }

    fn resize(&mut self, keys: usize) {
        let cells = cells_for(keys) * 4 / 3;
        self.hints = (8..=MOST_HINTED).contains(&keys).then(|| Box::new([0; 256]));
        let old = std::mem::replace(&mut self.cells, vec![EMPTY; cells].into());
        old.iter().filter(|cell| cell.place != NOWHERE).for_each(|cell| self.put(*cell));
    }
}

#[cfg(all(test, not(sentinel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn it_finds_exactly_the_keys_it_holds_even_when_their_tags_crowd() {
        let mut random = fastrand::Rng::with_seed(7);
        for tags in [0..=0, 0xFFF0..=0xFFFF, 0..=0xFFFF] {
            let (mut index, mut keys) = (Index::default(), Vec::new());
            for step in 0..1500 {
                if keys.is_empty() || random.u32(0..1500) > step {
                    let (key, place) =
                        (random.u64(tags.clone()) << 48 | u64::from(step), keys.len());
                    keys.push(key);
                    index.push(key, place);
                    assert!(index.likely_place(key).is_none_or(|likely| likely == place));
                } else {
                    let place = random.usize(0..keys.len());
                    let gone = keys.swap_remove(place);
                    index.remove(gone, place);
                    keys.get(place).inspect(|moved| index.relocate(**moved, keys.len(), place));
                    index.release_spare_memory(keys.len());
                    assert_eq!(index.find(gone, |place| keys[place] == gone), None);
                }
                for (place, key) in keys.iter().enumerate().skip(step as usize % 16).step_by(16) {
                    assert_eq!(index.find(*key, |at| keys[at] == *key), Some(place));
                }
                assert!(index.cells.len() <= 4 * keys.len());
            }
        }
    }
}
