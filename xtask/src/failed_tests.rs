//! Picks the failed tests and their messages out of what test binaries print, to repeat them at the end of a long log.

use std::io::{self, BufRead, Write};

/// The most lines of one message that are repeated. The log above has all of them.
const MAX_LINES: usize = 40;

/// Copies the standard output of `cargo test` to `log` as it comes, and returns each failed test's name and message.
pub(crate) fn collect(output: impl BufRead, mut log: impl Write) -> io::Result<Vec<String>> {
    // A test binary ends with a section for each failed test, and then with a list of their names.
    let mut sections: Vec<(String, Vec<String>)> = Vec::new();
    let mut is_in_section = false;
    for line in output.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        writeln!(log, "{line}")?;
        if let Some(name) = line.strip_prefix("---- ").and_then(|rest| rest.strip_suffix(" stdout ----")) {
            sections.push((name.to_owned(), Vec::new()));
            is_in_section = true;
        } else if line == "failures:" {
            is_in_section = false;
        } else if is_in_section && let Some((_, lines)) = sections.last_mut() {
            lines.push(line);
        }
    }
    Ok(sections.iter().map(|(name, lines)| format!("FAILED {name}\n{}", message(lines))).collect())
}

/// The first panic without its backtrace. For a test that failed in another way, the end of its output.
fn message(section: &[String]) -> String {
    let panic = section.iter().position(|line| line.starts_with("thread '") && line.contains(" panicked at "));
    let start = panic.unwrap_or(section.len().saturating_sub(MAX_LINES));
    let lines = section[start..].iter().take_while(|line| *line != "stack backtrace:").filter(|line| !line.is_empty());
    lines.take(MAX_LINES).map(|line| format!("    {line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "\
running 3 tests
test sinks::passes ... ok
test sinks::panics ... FAILED
test sinks::returns_an_error ... FAILED

failures:

---- sinks::panics stdout ----
a line of the job's log

thread 'sinks::panics' (71) panicked at tests/sinks.rs:7:5:
assertion `left == right` failed
  left: 1
 right: 2
stack backtrace:
   0: __rustc::rust_begin_unwind

---- sinks::returns_an_error stdout ----
Error: \"no broker\"


failures:
    sinks::panics
    sinks::returns_an_error

test result: FAILED. 1 passed; 2 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.01s

running 1 test
test sources::passes ... ok
";

    #[test]
    fn each_failed_test_is_repeated_with_its_message_and_the_log_stays_whole() {
        let mut log = Vec::new();
        let failed = collect(OUTPUT.as_bytes(), &mut log).unwrap();
        let panic = "\
FAILED sinks::panics
    thread 'sinks::panics' (71) panicked at tests/sinks.rs:7:5:
    assertion `left == right` failed
      left: 1
     right: 2
";
        assert_eq!(failed, [panic, "FAILED sinks::returns_an_error\n    Error: \"no broker\"\n"]);
        assert_eq!(log, OUTPUT.as_bytes());
    }

    #[test]
    fn a_long_message_is_cut() {
        let output = format!("---- long stdout ----\nthread 'long' panicked at a.rs:1:1:\n{}", "a row\n".repeat(1000));
        let failed = collect(output.as_bytes(), io::sink()).unwrap();
        assert_eq!(failed[0].lines().count(), 1 + MAX_LINES);
    }
}
