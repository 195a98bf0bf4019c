//! Makes the release archive, and tries it as a user would.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{process, servers};

/// Each file that the binary prints, with the arguments that print it.
const PRINTED: &[(&str, &[&str])] = &[
    ("share/anabranch/anabranch.schema.json", &["schema"]),
    ("share/bash-completion/completions/anabranch", &["completions", "bash"]),
    ("share/fish/vendor_completions.d/anabranch.fish", &["completions", "fish"]),
    ("share/man/man1/anabranch.1", &["man"]),
    ("share/zsh/site-functions/_anabranch", &["completions", "zsh"]),
];
/// Files of the checkout that go under `share/anabranch`.
const COPIED: &[&str] = &[
    "CHANGELOG.md",
    "LICENSE",
    "examples/orders.changes.jsonl",
    "examples/quickstart.yaml",
    "monitoring/alerts.yml",
    "monitoring/grafana-dashboard.json",
    "packaging/anabranch@.service",
];
const GLIBC: &[&str] = &["ld-linux", "libc.so", "libdl.so", "libm.so", "libpthread.so", "libresolv.so", "librt.so"];

pub(crate) fn run() -> Result<()> {
    let name = format!("anabranch-{}-{}-linux", env!("CARGO_PKG_VERSION"), env::consts::ARCH);
    let work = servers::cache()?.join("dist");
    let staged = work.join(&name);
    let unpacked = work.join("unpacked");
    for folder in [&staged, &unpacked] {
        crate::create_empty(folder)?;
    }
    let binary = build(&work)?;
    check_libraries(&binary)?;
    stage(&binary, &staged)?;
    let archive = binary.with_file_name(format!("{name}.tar.gz"));
    process::run(
        Command::new("tar").args(["--owner=0", "--group=0", "-czf"]).arg(&archive).arg(&name).current_dir(work),
    )?;
    process::run(Command::new("tar").args(["--strip-components=1", "-xzf"]).arg(&archive).current_dir(&unpacked))?;
    try_quick_start(&unpacked)?;
    println!("{}", archive.display());
    Ok(())
}

fn build(work: &Path) -> Result<PathBuf> {
    // Rust always asks for libgcc_s. The linker finds this script first, and takes the static unwinder.
    fs::write(work.join("libgcc_s.so"), "INPUT(-lgcc_eh -lgcc)\n")?;
    let mut build = process::cargo();
    build.args(["rustc", "--profile=dist", "--locked", "--features=vendored", "--bin=anabranch", process::AS_JSON]);
    process::built_binary(build.args(["--", "-L"]).arg(work))
}

fn check_libraries(binary: &Path) -> Result<()> {
    let section = process::stdout(Command::new("readelf").arg("--dynamic").arg(binary))?;
    let needed = section.lines().filter(|line| line.contains("(NEEDED)"));
    let others: Vec<_> = needed.filter(|line| !GLIBC.iter().any(|name| line.contains(&format!("[{name}")))).collect();
    ensure!(others.is_empty(), "the binary needs more than glibc:\n{}", others.join("\n"));
    Ok(())
}

fn stage(binary: &Path, folder: &Path) -> Result<()> {
    let place = |file: &str| {
        let path = folder.join(file);
        fs::create_dir_all(path.parent().context("a file without a folder")?)?;
        anyhow::Ok(path)
    };
    fs::copy(binary, place("bin/anabranch")?)?;
    for (file, arguments) in PRINTED {
        fs::write(place(file)?, process::stdout(Command::new(binary).args(*arguments))? + "\n")?;
    }
    for file in COPIED {
        fs::copy(crate::root().join(file), place(&format!("share/anabranch/{file}"))?)?;
    }
    Ok(())
}

fn try_quick_start(folder: &Path) -> Result<()> {
    let examples = folder.join("share/anabranch/examples");
    [&["run", "quickstart.yaml", "--once"][..], &["verify", "quickstart.yaml"]].into_iter().try_for_each(|arguments| {
        let mut command = Command::new(folder.join("bin/anabranch"));
        process::run(command.args(arguments).current_dir(&examples).env_clear().stdout(std::io::stderr()))
    })
}
