//! Small numbers for threads, and giving back what is kept for a thread when it ends.

use std::cell::RefCell;
use std::sync::{LazyLock, Mutex, PoisonError, Weak};

/// Holds something for each thread number.
pub(crate) trait PerThread: Send + Sync {
    fn release(&self, thread: usize);
}

/// How many threads get a cache of their own. Any more share them, which bounds their memory.
pub(crate) static NUMBERS: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (2 * cores).max(8)
});

/// How many live threads have each number.
static USERS: LazyLock<Mutex<Vec<usize>>> = LazyLock::new(|| Mutex::new(vec![0; *NUMBERS]));

struct Local {
    number: usize,
    keepers: RefCell<Vec<Weak<dyn PerThread>>>,
}

thread_local! {
    static LOCAL: Local = {
        let mut users = USERS.lock().unwrap_or_else(PoisonError::into_inner);
        let number = (0..users.len()).min_by_key(|&number| users[number]).unwrap_or(0);
        users[number] += 1;
        Local { number, keepers: RefCell::default() }
    };
}

impl Drop for Local {
    fn drop(&mut self) {
        let keepers = self.keepers.get_mut().iter().filter_map(Weak::upgrade);
        keepers.for_each(|keeper| keeper.release(self.number));
        USERS.lock().unwrap_or_else(PoisonError::into_inner)[self.number] -= 1;
    }
}

/// This thread's number, below [`NUMBERS`].
#[inline]
pub(crate) fn number() -> usize {
    LOCAL.try_with(|local| local.number).unwrap_or(0)
}

/// Has `keeper` release what it holds for this thread, when that ends.
pub(crate) fn release_at_end(keeper: Weak<dyn PerThread>) {
    // A thread that is already ending borrows number 0, whose owner releases it.
    let _ = LOCAL.try_with(|local| {
        let mut keepers = local.keepers.borrow_mut();
        keepers.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&keeper));
        keepers.push(keeper);
    });
}
