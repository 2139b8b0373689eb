//! A list that grows in chunks of one size. Hundreds of `Vec`s that grew side by side would leave
//! a third as much again in holes that the allocator cannot reuse.

use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

const CHUNK: usize = 128;

/// Every chunk but the last is full, and none is empty.
pub(super) struct Chunks<T>(SmallVec<[Vec<T>; 1]>);

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T> Chunks<T> {
    pub(super) fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.len())
    }

    pub(super) fn get(&self, at: usize) -> Option<&T> {
        self.0.get(at / CHUNK)?.get(at % CHUNK)
    }

    pub(super) fn get_mut(&mut self, at: usize) -> Option<&mut T> {
        self.0.get_mut(at / CHUNK)?.get_mut(at % CHUNK)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }

    pub(super) fn push(&mut self, item: T) {
        match self.0.last_mut() {
            Some(last) if last.len() < CHUNK => last.push(item),
            _ => {
                // The first grows as a `Vec` does, since most tables stay small.
                let mut chunk = Vec::with_capacity(if self.0.is_empty() { 1 } else { CHUNK });
                chunk.push(item);
                self.0.push(chunk);
            }
        }
    }

    /// Removes the item at `at`, and puts the last one in its place.
    pub(super) fn swap_remove(&mut self, at: usize) -> Option<T> {
        let last = self.0.last_mut()?.pop()?;
        if self.0.last().is_some_and(Vec::is_empty) {
            self.0.pop();
        }
        Some(match self.get_mut(at) {
            Some(place) => std::mem::replace(place, last),
            None => last,
        })
    }
}

impl<T> Index<u16> for Chunks<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, at: u16) -> &T {
        &self.0[usize::from(at) / CHUNK][usize::from(at) % CHUNK]
    }
}

impl<T> IndexMut<u16> for Chunks<T> {
    #[inline(always)]
    fn index_mut(&mut self, at: u16) -> &mut T {
        &mut self.0[usize::from(at) / CHUNK][usize::from(at) % CHUNK]
    }
}
