//! A fixed number of items, each made on first use. Most tables hold a few keys, and should not
//! pay even a pointer for each of their shards.

use std::sync::OnceLock;

const SIDE: usize = 16;
pub(super) const CAPACITY: usize = SIDE * SIDE;

type Lazy<T> = [OnceLock<Box<T>>; SIDE];

#[derive(Default)]
pub(super) struct Sparse<T>(Lazy<Lazy<T>>);

impl<T: Default> Sparse<T> {
    pub(super) fn get(&self, at: usize) -> Option<&T> {
        self.0[at / SIDE % SIDE].get()?[at % SIDE].get().map(|item| &**item)
    }

    #[inline]
    pub(super) fn get_or_new(&self, at: usize) -> &T {
        self.0[at / SIDE % SIDE].get_or_init(Box::default)[at % SIDE].get_or_init(Box::default)
    }
}
