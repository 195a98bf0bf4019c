//! Writes the JSON Schema and the reference, which the binary makes from the config structs.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::process;

const SCHEMA: &str = "anabranch.schema.json";
const REFERENCE: &str = "docs/reference";
/// The one page of the reference that is written by hand.
const STORED_FORMATS: &str = "stored-formats.md";
const NOTICE: &str = "<!-- Made by `cargo xtask codegen` from the config structs. Edit those instead. -->";

#[derive(Args)]
pub(crate) struct Options {
    /// Changes nothing, and fails with a diff if a file is out of date.
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let stale = stale_files(crate::root(), generate(&binary()?)?)?;
    for (file, wanted) in &stale {
        let path = crate::root().join(file);
        match wanted {
            _ if options.check => print_diff(file, wanted.as_deref().unwrap_or_default())?,
            Some(text) => fs::create_dir_all(crate::root().join(REFERENCE)).and_then(|()| fs::write(&path, text))?,
            None => fs::remove_file(&path)?,
        }
        eprintln!("{} {}", if options.check { "out of date:" } else { "updated" }, file.display());
    }
    ensure!(!options.check || stale.is_empty(), "generated files are out of date; run `cargo xtask codegen`");
    Ok(())
}

/// The binary that the tests run. A plain `cargo build` would select other features, and build dependencies again.
fn binary() -> Result<PathBuf> {
    process::built_binary(process::cargo().args(["test", "--no-run", "--test", "integration", process::AS_JSON]))
}

/// The text of every generated file, by its path in the checkout.
fn generate(binary: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let mut files = BTreeMap::from([(SCHEMA.into(), process::stdout(Command::new(binary).arg("schema"))? + "\n")]);
    let reference = process::stdout(Command::new(binary).args(["explain", "--all", "--format", "markdown"]))?;
    let mut index = format!("{NOTICE}\n# Reference\n\n");
    for page in format!("\n{reference}").split("\n# ").skip(1) {
        let title = page.lines().next().unwrap_or_default();
        let name = format!("{}.md", title.to_lowercase().replace(' ', "-"));
        index += &format!("- [{title}]({name})\n");
        files.insert(Path::new(REFERENCE).join(name), format!("{NOTICE}\n# {}\n", page.trim_end()));
    }
    index += &format!("- [Stored formats]({STORED_FORMATS})\n");
    files.insert(Path::new(REFERENCE).join("README.md"), index);
    Ok(files)
}

/// The files that differ, each with the text that it should have, or with none if it should not exist.
fn stale_files(root: &Path, generated: BTreeMap<PathBuf, String>) -> Result<BTreeMap<PathBuf, Option<String>>> {
    let mut files: BTreeMap<_, _> = generated.into_iter().map(|(file, text)| (file, Some(text))).collect();
    for entry in fs::read_dir(root.join(REFERENCE)).into_iter().flatten() {
        files.entry(Path::new(REFERENCE).join(entry?.file_name())).or_default();
    }
    files.remove(&Path::new(REFERENCE).join(STORED_FORMATS));
    files.retain(|file, wanted| wanted.is_none() || fs::read_to_string(root.join(file)).ok() != *wanted);
    Ok(files)
}

fn print_diff(file: &Path, wanted: &str) -> Result<()> {
    let mut diff = Command::new("diff");
    diff.current_dir(crate::root()).arg("-uN").arg(file).arg("-").stdin(Stdio::piped());
    let mut diff = diff.spawn().context("cannot start `diff`")?;
    diff.stdin.take().context("`diff` has no stdin")?.write_all(wanted.as_bytes())?;
    diff.wait()?;
    Ok(())
}
