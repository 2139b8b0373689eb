//! A list that grows in chunks of one size. Hundreds of `Vec`s that grew side by side would leave
//! a third as much again in holes that the allocator cannot reuse.

const CHUNK: usize = 128;

/// Every chunk but the last is full, and none of the `others` is empty.
pub(super) struct Chunks<T> {
    /// Grows as a `Vec` does, since most tables stay small.
    first: Vec<T>,
    others: Vec<Vec<T>>,
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self { first: Vec::new(), others: Vec::new() }
    }
}

impl<T> Chunks<T> {
    pub(super) fn len(&self) -> usize {
        self.others.len() * CHUNK + self.others.last().unwrap_or(&self.first).len()
    }

    #[inline]
    pub(super) fn get(&self, at: usize) -> Option<&T> {
        match self.first.get(at) {
            None => self.others.get(at.checked_sub(CHUNK)? / CHUNK)?.get(at % CHUNK),
            found => found,
        }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, at: usize) -> Option<&mut T> {
        match self.first.get_mut(at) {
            None => self.others.get_mut(at.checked_sub(CHUNK)? / CHUNK)?.get_mut(at % CHUNK),
            found => found,
        }
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.first.iter_mut().chain(self.others.iter_mut().flatten())
    }

    fn last_chunk(&mut self) -> &mut Vec<T> {
        self.others.last_mut().unwrap_or(&mut self.first)
    }

    pub(super) fn push(&mut self, item: T) {
        if self.last_chunk().len() == CHUNK {
            self.others.push(Vec::with_capacity(CHUNK));
        }
        self.last_chunk().push(item);
    }

    /// Removes the item at `at`, and puts the last one in its place.
    pub(super) fn swap_remove(&mut self, at: usize) -> Option<T> {
        let last = self.last_chunk().pop()?;
        if self.last_chunk().is_empty() && self.others.pop().is_none() {
            *self = Self::default();
        }
        Some(match self.get_mut(at) {
            Some(place) => std::mem::replace(place, last),
            None => last,
        })
    }
}
