//! Compiles `link.c` against the headers of the very librdkafka that is linked, so that the two cannot disagree.

use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/link.c");
    let librdkafka = PathBuf::from(env::var("DEP_RDKAFKA_ROOT")?);
    cc::Build::new()
        .file("src/link.c")
        .include(librdkafka.join("src"))
        .includes(env::var_os("DEP_OPENSSL_INCLUDE"))
        // librdkafka's headers have unused parameters, and a change to one of its calls must fail the build.
        .extra_warnings(false)
        .flag("-Werror=implicit-function-declaration")
        .flag("-Werror=incompatible-pointer-types")
        .try_compile("link")?;
    Ok(())
}
