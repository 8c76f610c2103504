//! Running other programs, and getting the source of published crates through Cargo.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// The root of the repository.
pub fn root() -> &'static Path {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    here.ancestors().nth(2).expect("this is crates/xtask")
}

/// Where everything for Wasmtime is fetched and built. The manifests name this path too.
pub fn work_dir() -> PathBuf {
    root().join("target").join("wasmtime")
}

/// The Cargo that started this process.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Runs `command`, which has to succeed, and returns its standard output.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run `{program}`"))?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    Ok(output.stdout)
}

/// The directory in Cargo's cache that holds this version of a crate from crates.io.
pub fn fetch(name: &str, version: &str) -> Result<PathBuf> {
    // Cargo downloads only dependencies, so make a package that depends on the crate.
    let dir = work_dir().join("fetch").join(format!("{name}-{version}"));
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let manifest = dir.join("Cargo.toml");
    let package = format!(
        "package = {{ name = 'fetch', edition = '2024' }}\n\
         lib.path = 'lib.rs'\n\
         workspace = {{}}\n\
         dependencies.{name} = {{ version = '={version}', default-features = false }}\n"
    );
    fs::write(&manifest, package)?;
    let metadata = output(
        cargo()
            .args(["metadata", "--quiet", "--format-version=1"])
            .args(["--filter-platform=host-tuple", "--manifest-path"])
            .arg(&manifest),
    )
    .with_context(|| format!("cannot fetch {name} {version}"))?;
    let metadata: serde_json::Value = serde_json::from_slice(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .find(|package| package["name"] == name)
        .and_then(|package| Path::new(package["manifest_path"].as_str()?).parent())
        .map(Path::to_path_buf)
        .with_context(|| format!("Cargo does not say where {name} {version} is"))
}

/// Every file under `dir`, in the order of their paths.
pub fn files_under(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(dir).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
