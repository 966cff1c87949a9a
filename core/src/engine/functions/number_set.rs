//! A set of whole numbers that is cheap to add to: a bit for each where they lie close, and a list of the others.

use datafusion::common::HashSet;

/// Repeats are not looked for among fewer values.
const MIN_SIFTED: usize = 64;
/// More than this may well be dense enough for bits.
const MAX_EXPECTED: usize = 1 << 15;
/// Clearing this many words takes about as long as hashing one value.
const WORDS_PER_HASH: usize = 16;

#[derive(Clone, Default)]
pub(super) struct NumberSet {
    bits: Option<Box<Bits>>,
    /// None of them is within `bits`, but they may repeat.
    listed: Vec<i64>,
}

#[derive(Clone, Default)]
struct Bits {
    /// The value of the first bit, over 64.
    first_word: i64,
    words: Vec<u64>,
}

/// Serves one set at a time, and so stays in a core's cache.
#[derive(Default)]
pub(super) struct Sieve {
    bits: Bits,
    hashed: HashSet<i64>,
}

impl NumberSet {
    /// Returns `false`, without adding it, if [`Self::make_room`] must come first.
    #[inline]
    pub fn try_add(&mut self, value: i64) -> bool {
        if self.bits.as_mut().is_some_and(|bits| bits.add(value).is_some()) {
            return true;
        }
        let has_room = self.listed.len() < self.listed.capacity();
        if has_room {
            self.listed.push(value);
        }
        has_room
    }

    /// Turns the list into bits if those take no more room. If not, it loses its repeats, and grows if that frees too little.
    pub fn make_room(&mut self, sieve: &mut Sieve) {
        if self.listed.len() >= MIN_SIFTED && !self.turn_to_bits() {
            sieve.drop_repeats(&mut self.listed);
        }
        if 2 * self.listed.len() >= self.listed.capacity() {
            self.grow_to(3 * self.listed.len() + 4);
        }
    }

    /// Spares a new set the steps of growing. It has room for as many again, as other partitions may bring.
    pub fn expect(&mut self, count: usize) {
        if self.listed.capacity() == 0 && self.bits.is_none() {
            self.grow_to(2 * count.min(MAX_EXPECTED));
        }
    }

    /// Lists of few sizes share the allocator's pages. Each further size would touch a huge page of its own.
    fn grow_to(&mut self, capacity: usize) {
        self.listed.reserve_exact(capacity.next_power_of_two() - self.listed.len());
    }

    fn turn_to_bits(&mut self) -> bool {
        let (mut first, mut last) = words_of(&self.listed);
        let mut values = self.listed.len();
        if let Some(bits) = &self.bits {
            (first, last) = (first.min(bits.first_word), last.max(bits.first_word + bits.words.len() as i64 - 1));
            values += bits.count();
        }
        if last.abs_diff(first) >= values as u64 {
            return false;
        }
        // Rising or falling values would otherwise copy the bits for each few that come.
        let spare = (last - first) / 8;
        let mut wider = Bits { first_word: first - spare, words: vec![0; (last - first + 2 * spare + 1) as usize] };
        if let Some(old) = self.bits.take() {
            wider.words[(old.first_word - wider.first_word) as usize..][..old.words.len()].copy_from_slice(&old.words);
        }
        self.listed.drain(..).for_each(|value| _ = wider.add(value));
        self.listed.shrink_to(wider.words.len().max(MIN_SIFTED) / 4);
        self.bits = Some(Box::new(wider));
        true
    }

    pub fn count(mut self, sieve: &mut Sieve) -> usize {
        sieve.drop_repeats(&mut self.listed);
        self.len()
    }

    /// With any repeats.
    pub fn len(&self) -> usize {
        self.listed.len() + self.bits.as_ref().map_or(0, |bits| bits.count())
    }

    /// Some may repeat.
    pub fn append_to(&self, values: &mut Vec<i64>) {
        values.extend(&self.listed);
        for (mut word, place) in self.bits.iter().flat_map(|bits| bits.words.iter().copied().zip(bits.first_word..)) {
            while word != 0 {
                values.push(place << 6 | i64::from(word.trailing_zeros()));
                word &= word - 1;
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let bits = self.bits.as_ref().map_or(0, |bits| size_of::<Bits>() + bits.words.capacity() * size_of::<u64>());
        bits + self.listed.capacity() * size_of::<i64>()
    }
}

/// The first word that they need, and the last.
fn words_of(values: &[i64]) -> (i64, i64) {
    let (low, high) =
        values.iter().fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(*value), high.max(*value)));
    (low >> 6, high >> 6)
}

impl Bits {
    /// Whether it is new, or `None` if it is out of reach.
    #[inline]
    fn add(&mut self, value: i64) -> Option<bool> {
        let (word, bit) = (self.words.get_mut(((value >> 6) - self.first_word) as usize)?, 1 << (value & 63));
        Some(std::mem::replace(word, *word | bit) & bit == 0)
    }

    fn count(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }
}

impl Sieve {
    fn drop_repeats(&mut self, values: &mut Vec<i64>) {
        /// More would not stay in the cache.
        const MAX_WORDS: usize = 1 << 18;
        if values.len() < 2 {
            return;
        }
        let (first_word, last_word) = words_of(values);
        let words = (last_word - first_word + 1) as usize;
        if words <= (WORDS_PER_HASH * values.len()).min(MAX_WORDS).max(values.len()) {
            self.bits.first_word = first_word;
            self.bits.words.clear();
            self.bits.words.resize(words, 0);
            return values.retain(|value| self.bits.add(*value) == Some(true));
        }
        // Clearing takes time by the set's size, which a far larger group may have set.
        if self.hashed.capacity() > 8 * values.len().max(MIN_SIFTED) {
            self.hashed = HashSet::new();
        }
        self.hashed.clear();
        self.hashed.reserve(values.len());
        values.retain(|value| self.hashed.insert(*value));
    }

    pub fn heap_bytes(&self) -> usize {
        self.hashed.allocation_size() + self.bits.words.capacity() * size_of::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Values around a base, within a spread of any size.
    fn run() -> impl Strategy<Value = Vec<i64>> {
        let base = prop::sample::select(vec![i64::MIN, i64::MIN + 900, -5000, 0, 3000, i64::MAX - 900, i64::MAX]);
        let shift = prop_oneof![1 => 0..64u32, 4 => 46..60u32];
        (base, shift, prop::collection::vec(any::<i64>(), 0..600))
            .prop_map(|(base, shift, values)| values.iter().map(|value| base.saturating_add(value >> shift)).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 400, ..crate::fuzz::seeded() })]

        #[test]
        fn it_holds_what_a_hash_set_does(runs in prop::collection::vec(run(), 0..4)) {
            let (mut set, mut sieve, all, mut held) = (NumberSet::default(), Sieve::default(), runs.concat(), Vec::new());
            for value in &all {
                while !set.try_add(*value) {
                    set.make_room(&mut sieve);
                }
            }
            set.append_to(&mut held);
            let expected = HashSet::<i64>::from_iter(all);
            prop_assert!(set.heap_bytes() <= 48 * expected.len() + 1024);
            prop_assert_eq!(set.count(&mut sieve), expected.len());
            prop_assert_eq!(HashSet::from_iter(held), expected);
        }
    }
}
