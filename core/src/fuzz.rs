//! For tests that throw jumbled input at our own parsers. `PROPTEST_CASES=1000000` makes a long run of them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// One of `samples`, with a few of its words and signs dropped, doubled, or swapped for those of any sample.
pub(crate) fn jumbled(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    let pieces = |text: &&str| {
        Vec::from_iter(regex::Regex::new(r"(?s)\w+|.").unwrap().find_iter(text).map(|piece| piece.as_str().to_owned()))
    };
    let samples: Vec<_> = samples.iter().map(pieces).collect();
    let odd =
        ["", "", "é", "\0", "\r", "\\", "0", "-1", "99999999999999999999", "9223372036854775807"].map(String::from);
    let piece = prop_oneof![3 => prop::sample::select(samples.concat()), 1 => prop::sample::select(odd.to_vec())];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), piece, any::<bool>()), 0..5);
    (prop::sample::select(samples), edits).prop_map(|(mut text, edits)| {
        for (place, piece, replaces) in edits {
            let place = place.index(text.len());
            text.splice(place..place + usize::from(replaces), [piece]);
        }
        text.concat()
    })
}
