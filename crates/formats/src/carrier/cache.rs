//! A small, shared memory of costly results.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// Holds the `N` results used most recently, by a hash of their input.
pub struct Cache<T, const N: usize>(Mutex<VecDeque<(blake3::Hash, Arc<OnceLock<T>>)>>);

impl<T: Clone, const N: usize> Cache<T, N> {
    pub const fn new() -> Self {
        Cache(Mutex::new(VecDeque::new()))
    }

    /// Threads that ask for the same key wait for one computation; others are not held up.
    pub fn get(&self, key: blake3::Hash, compute: impl FnOnce() -> T) -> T {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = entries.iter().position(|(known, _)| *known == key).and_then(|index| entries.remove(index));
        let cell = known.map_or_else(Arc::default, |(_, cell)| cell);
        entries.push_front((key, Arc::clone(&cell)));
        entries.truncate(N);
        drop(entries);
        cell.get_or_init(compute).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_used_longest_ago_is_forgotten() {
        let cache = Cache::<u8, 2>::new();
        let results = [(b"a", 1), (b"b", 2), (b"a", 3), (b"c", 4), (b"a", 5), (b"b", 6)]
            .map(|(key, fresh)| cache.get(blake3::hash(key), || fresh));
        assert_eq!(results, [1, 2, 1, 4, 1, 6]);
    }
}
