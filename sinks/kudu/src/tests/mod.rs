//! The tests that need no server. The others are in the repository's `tests/kudu/`.

mod workers;
