//! Numbers values in the order that they are first seen. A long text is known by its address, and never read.

use arrow::array::{Array, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use datafusion::common::HashMap;

/// The number that no value gets.
pub(super) const NULL: u32 = 0;
const HINT_BITS: u32 = 15;
const HINTS: usize = 1 << HINT_BITS;
/// Multiplying by it carries every bit into the top ones.
const MIXER: u64 = 0x9E37_79B9_7F4A_7C15;

/// The bits of a value or, for a long text, its address and length.
type Place = u128;

pub(super) struct Places {
    numbers: HashMap<Place, u32>,
    /// The place that each hint last came from, and its number. They spare most rows the map.
    latest: Box<[Place; HINTS]>,
    latest_numbers: Box<[u32; HINTS]>,
    /// Keeps other text from coming to lie at those addresses.
    held: HashMap<usize, Buffer>,
    pub ever_made: usize,
}

fn hinted(place: Place) -> (Place, usize) {
    (place, ((place as u64 ^ (place >> 64) as u64).wrapping_mul(MIXER) >> (64 - HINT_BITS)) as usize)
}

impl Places {
    pub fn new() -> Self {
        let (mut latest, (numbers, held, ever_made)) = (Box::new([0; _]), Default::default());
        // Each hint starts with a place that cannot have it.
        latest[hinted(0).1] = 1;
        Self { numbers, latest, latest_numbers: Box::new([0; _]), held, ever_made }
    }

    pub fn forget(&mut self) {
        *self = Self { ever_made: self.ever_made, ..Self::new() };
    }

    /// Of the numbers, with that of null.
    pub fn count(&self) -> usize {
        self.numbers.len() + 1
    }

    pub fn bytes(&self) -> usize {
        self.numbers.allocation_size() + self.held.values().map(Buffer::capacity).sum::<usize>()
    }

    /// Multiplies each row's slot by `size`, and adds its number.
    pub fn append_bits(
        &mut self,
        values: impl Iterator<Item = u128>,
        nulls: Option<&NullBuffer>,
        size: u32,
        slots: &mut [u32],
    ) {
        self.append(values.map(hinted), nulls, size, slots);
    }

    /// The same for text.
    pub fn append_texts(&mut self, texts: &StringViewArray, size: u32, slots: &mut [u32]) {
        let (views, buffers, known) = (texts.views().iter().copied(), texts.data_buffers(), self.count());
        if buffers.is_empty() {
            return self.append_bits(views, texts.nulls(), size, slots);
        }
        let starts = Vec::from_iter(buffers.iter().map(|buffer| buffer.as_ptr().addr()));
        let place = |view: u128| match view as u32 {
            ..=MAX_INLINE_VIEW_LEN => hinted(view),
            length => {
                // The view of a null may name no buffer.
                let address = starts.get((view >> 64) as u32 as usize).unwrap_or(&0) + (view >> 96) as usize;
                // The texts of a dictionary lie side by side, and so share no hint.
                ((address as u128) << 64 | u128::from(length), address / 8)
            }
        };
        self.append(views.map(place), texts.nulls(), size, slots);
        if self.count() > known {
            self.held.extend(buffers.iter().map(|buffer| (buffer.data_ptr().addr().get(), buffer.clone())));
        }
    }

    #[inline(never)]
    fn append(
        &mut self,
        places: impl Iterator<Item = (Place, usize)>,
        nulls: Option<&NullBuffer>,
        size: u32,
        slots: &mut [u32],
    ) {
        let (latest, latest_numbers) = (&mut *self.latest, &mut *self.latest_numbers);
        let (before, numbers) = (self.numbers.len(), &mut self.numbers);
        let mut number = |(place, hint): (Place, usize)| {
            if latest[hint % HINTS] != place {
                (latest[hint % HINTS], latest_numbers[hint % HINTS]) = (place, look_up(numbers, place));
            }
            latest_numbers[hint % HINTS]
        };
        let append = |slot: &mut u32, number| *slot = slot.wrapping_mul(size).wrapping_add(number);
        match nulls {
            None => places.zip(slots).for_each(|(place, slot)| append(slot, number(place))),
            Some(nulls) => {
                for ((place, slot), is_valid) in places.zip(slots).zip(nulls) {
                    append(slot, if is_valid { number(place) } else { NULL });
                }
            }
        }
        self.ever_made += self.numbers.len() - before;
    }
}

#[cold]
#[inline(never)]
fn look_up(numbers: &mut HashMap<Place, u32>, place: Place) -> u32 {
    let next = numbers.len() as u32 + 1;
    *numbers.entry(place).or_insert(next)
}
