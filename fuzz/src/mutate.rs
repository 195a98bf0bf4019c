//! Seeded mutation, with which the unit tests of several crates fuzz a parser without cargo-fuzz.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Bytes that end, open or escape something in one of the formats, or are the edge of a number.
const SPECIAL: &[u8] = b"\0\x01\x7f\x80\xff\"'`\\,;:()[]{}\t\r\n -.09";

/// Calls `target` with `rounds` mutants of the seeds, and names the one at which it panics.
/// The variable `FUZZ_FACTOR` multiplies the rounds.
pub(crate) fn run(seeds: &[Vec<u8>], rounds: u64, target: impl Fn(&[u8])) {
    let factor = std::env::var("FUZZ_FACTOR").map_or(1, |factor| factor.parse().expect("a number in FUZZ_FACTOR"));
    for round in 0..rounds * factor {
        let mut random = fastrand::Rng::with_seed(round);
        let mut input = seeds[random.usize(..seeds.len())].clone();
        for _ in 0..random.u8(1..=4) {
            mutate(&mut input, &mut random);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| target(&input)));
        assert!(outcome.is_ok(), "round {round}: {}", input.escape_ascii());
    }
}

fn mutate(input: &mut Vec<u8>, random: &mut fastrand::Rng) {
    if input.is_empty() {
        return;
    }
    let at = random.usize(..input.len());
    let span = at..input.len().min(at + random.usize(1..24));
    let special = SPECIAL[random.usize(..SPECIAL.len())];
    match random.u8(0..9) {
        0 => input.truncate(at),
        1 => input[at] = random.u8(..),
        2 => input[at] ^= 1 << random.u8(0..8),
        3 => input[at] = special,
        4 => input.insert(at, special),
        5 => input[span].fill(special),
        6 => drop(input.drain(span)),
        7 => drop(input.splice(at..at, "é𝄞".bytes())),
        _ => {
            let copy = input[span].to_vec();
            let to = random.usize(..input.len());
            input.splice(to..to, copy);
        }
    }
}
