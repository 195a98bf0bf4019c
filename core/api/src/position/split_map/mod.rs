//! A sorted map by split, whose copies share all that they have not changed.
//!
//! A position may have a cursor for each of 100,000 files, and every stage and every commit takes a copy of it. The
//! crates for such maps either cannot find the differences between two copies without a look at every entry, or have a
//! licence that does not fit.

#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    fmt,
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use crate::Split;

const MAX_CHUNK_ENTRIES: usize = 256;
/// A chunk grows by at most this many entries, since doubling would leave much of the map's memory unused.
const MAX_GROWTH_ENTRIES: usize = 16;

/// Sorted, and never empty.
type Chunk<T> = Arc<Vec<(Split, T)>>;

/// Works like a `BTreeMap<Split, T>`. A clone costs nothing, and a change copies only the entries around it.
#[derive(Clone)]
pub struct SplitMap<T> {
    chunks: Arc<Vec<Chunk<T>>>,
    len: usize,
}

/// A split with its value in each of two maps.
type Difference<'a, T> = (&'a Split, Option<&'a T>, Option<&'a T>);

impl<T> SplitMap<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, split: &Split) -> Option<&T> {
        self.get_key_value(split).map(|(_, value)| value)
    }

    pub fn get_key_value(&self, split: &Split) -> Option<(&Split, &T)> {
        let (chunk, index) = self.find(split).ok()?;
        Some(as_pair(&self.chunks[chunk][index]))
    }

    pub fn contains_key(&self, split: &Split) -> bool {
        self.find(split).is_ok()
    }

    pub fn first_key_value(&self) -> Option<(&Split, &T)> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Split, &T)> + Clone {
        self.chunks.iter().flat_map(|chunk| chunk.iter().map(as_pair))
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Split> + Clone {
        self.iter().map(|(split, _)| split)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &T> + Clone {
        self.iter().map(|(_, value)| value)
    }

    pub fn range<'a, R: RangeBounds<Split>>(
        &'a self,
        range: R,
    ) -> impl DoubleEndedIterator<Item = (&'a Split, &'a T)> + use<'a, T, R> {
        let before = |split| self.find(split).unwrap_or_else(|place| place);
        let after = |split| self.find(split).map_or_else(|place| place, |(chunk, index)| (chunk, index + 1));
        let (first_chunk, start) = match range.start_bound() {
            Bound::Included(split) => before(split),
            Bound::Excluded(split) => after(split),
            Bound::Unbounded => (0, 0),
        };
        let (last_chunk, end) = match range.end_bound() {
            Bound::Included(split) => after(split),
            Bound::Excluded(split) => before(split),
            Bound::Unbounded => (self.chunks.len(), 0),
        };
        (first_chunk..self.chunks.len().min(last_chunk + 1)).flat_map(move |index| {
            let chunk = &self.chunks[index];
            let start = if index == first_chunk { start } else { 0 };
            let end = if index == last_chunk { end } else { chunk.len() };
            chunk[start.min(end)..end].iter().map(as_pair)
        })
    }

    pub fn clear(&mut self) {
        if !self.is_empty() {
            *self = Self::default();
        }
    }

    /// The chunk of a split and its index there, or else where it would be inserted.
    fn find(&self, split: &Split) -> Result<(usize, usize), (usize, usize)> {
        let Some((_, earlier)) = self.chunks.split_last() else { return Err((0, 0)) };
        let chunk = earlier.partition_point(|chunk| chunk[chunk.len() - 1].0 < *split);
        let found = self.chunks[chunk].binary_search_by(|(other, _)| other.cmp(split));
        found.map(|index| (chunk, index)).map_err(|index| (chunk, index))
    }
}

impl<T: Clone> SplitMap<T> {
    pub fn insert(&mut self, split: Split, value: T) -> Option<T> {
        match self.find(&split) {
            Ok(place) => Some(std::mem::replace(self.value_mut(place), value)),
            Err(place) => {
                self.insert_at(place, (split, value));
                None
            }
        }
    }

    /// Inserts the value, or with `None` removes the split.
    pub fn set(&mut self, split: &Split, value: Option<T>) {
        match value {
            Some(value) => self.insert(split.clone(), value),
            None => self.remove(split),
        };
    }

    pub fn entry(&mut self, split: Split) -> Entry<'_, T> {
        Entry { map: self, split }
    }

    pub fn remove(&mut self, split: &Split) -> Option<T> {
        let (chunk, index) = self.find(split).ok()?;
        let chunks = Arc::make_mut(&mut self.chunks);
        let (_, value) = Arc::make_mut(&mut chunks[chunk]).remove(index);
        if chunks[chunk].is_empty() {
            chunks.remove(chunk);
        }
        self.len -= 1;
        Some(value)
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&Split, &T) -> bool) {
        for (split, value) in self.clone().iter() {
            if !is_kept(split, value) {
                self.remove(split);
            }
        }
    }

    /// Ends all sharing with the map's copies.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Split, &mut T)> {
        let entries = Arc::make_mut(&mut self.chunks).iter_mut().flat_map(|chunk| Arc::make_mut(chunk).iter_mut());
        entries.map(|(split, value)| (&*split, value))
    }

    fn value_mut(&mut self, (chunk, index): (usize, usize)) -> &mut T {
        &mut Arc::make_mut(&mut Arc::make_mut(&mut self.chunks)[chunk])[index].1
    }

    fn insert_at(&mut self, (chunk, index): (usize, usize), entry: (Split, T)) {
        let chunks = Arc::make_mut(&mut self.chunks);
        self.len += 1;
        // Splits mostly come in order, and so leave full chunks behind.
        if chunks.is_empty() || index == MAX_CHUNK_ENTRIES {
            return chunks.push(Arc::new(vec![entry]));
        }
        let entries = Arc::make_mut(&mut chunks[chunk]);
        if entries.len() == entries.capacity() {
            entries.reserve_exact(entries.len().min(MAX_GROWTH_ENTRIES));
        }
        entries.insert(index, entry);
        if entries.len() > MAX_CHUNK_ENTRIES {
            let upper = entries.split_off(MAX_CHUNK_ENTRIES / 2);
            entries.shrink_to_fit();
            chunks.insert(chunk + 1, Arc::new(upper));
        }
    }
}

impl<T: PartialEq> SplitMap<T> {
    /// The splits whose values differ from those in `other`, in order. What the two share is passed over unseen.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Difference<'a, T>> {
        let mut chunks = [self.chunks.iter(), other.chunks.iter()];
        let mut rests: [&[(Split, T)]; 2] = [&[], &[]];
        std::iter::from_fn(move || {
            loop {
                for (rest, chunks) in rests.iter_mut().zip(&mut chunks).filter(|(rest, _)| rest.is_empty()) {
                    *rest = chunks.next().map_or(&[], |chunk| chunk);
                }
                let order = match rests {
                    [[], []] => return None,
                    [ours, theirs] if std::ptr::eq(ours, theirs) => {
                        rests = [&[], &[]];
                        continue;
                    }
                    [[(ours, _), ..], [(theirs, _), ..]] => ours.cmp(theirs),
                    [_, []] => Ordering::Less,
                    [[], _] => Ordering::Greater,
                };
                let ours = order.is_le().then(|| rests[0].split_off_first()).flatten();
                let theirs = order.is_ge().then(|| rests[1].split_off_first()).flatten();
                let (split, _) = ours.or(theirs)?;
                let [ours, theirs] = [ours, theirs].map(|entry| entry.map(|(_, value)| value));
                if ours != theirs {
                    return Some((split, ours, theirs));
                }
            }
        })
    }
}

fn as_pair<T>((split, value): &(Split, T)) -> (&Split, &T) {
    (split, value)
}

/// The place of a split in a map, which may be vacant.
pub struct Entry<'a, T> {
    map: &'a mut SplitMap<T>,
    split: Split,
}

impl<'a, T: Clone> Entry<'a, T> {
    pub fn or_insert(self, value: T) -> &'a mut T {
        let Self { map, split } = self;
        if let Err(place) = map.find(&split) {
            map.insert_at(place, (split.clone(), value));
        }
        let (Ok(place) | Err(place)) = map.find(&split);
        map.value_mut(place)
    }

    pub fn or_default(self) -> &'a mut T
    where
        T: Default,
    {
        self.or_insert(T::default())
    }
}

impl<T> Default for SplitMap<T> {
    fn default() -> Self {
        Self { chunks: Arc::default(), len: 0 }
    }
}

impl<T: PartialEq> PartialEq for SplitMap<T> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.differences(other).next().is_none()
    }
}

impl<T: Eq> Eq for SplitMap<T> {}

impl<T: fmt::Debug> fmt::Debug for SplitMap<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<T: Clone> Extend<(Split, T)> for SplitMap<T> {
    fn extend<I: IntoIterator<Item = (Split, T)>>(&mut self, entries: I) {
        for (split, value) in entries {
            self.insert(split, value);
        }
    }
}

impl<T: Clone> FromIterator<(Split, T)> for SplitMap<T> {
    fn from_iter<I: IntoIterator<Item = (Split, T)>>(entries: I) -> Self {
        let mut map = Self::default();
        map.extend(entries);
        map
    }
}

impl<T: Clone> IntoIterator for SplitMap<T> {
    type Item = (Split, T);
    type IntoIter = std::iter::FlatMap<std::vec::IntoIter<Chunk<T>>, Vec<(Split, T)>, fn(Chunk<T>) -> Vec<(Split, T)>>;

    fn into_iter(self) -> Self::IntoIter {
        Arc::unwrap_or_clone(self.chunks).into_iter().flat_map(Arc::unwrap_or_clone)
    }
}

impl<'a, T: Sync + Send> IntoIterator for &'a SplitMap<T> {
    type Item = (&'a Split, &'a T);
    type IntoIter = Box<dyn Iterator<Item = Self::Item> + Send + 'a>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(self.iter())
    }
}
