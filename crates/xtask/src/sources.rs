//! Patched copies of Wasmtime's crates, in the build directory.

use anyhow::{Context, Result};
use std::fs;
use std::path::Path;
use std::process::Command;

/// The release that the patches are for. `crates/wasmtime/Cargo.lock` holds the rest of
/// Wasmtime and Cranelift at the same patch level.
const VERSION: &str = "48.0.8";

const CRATES: [&str; 3] = ["wasmtime", "wasmtime-cli", "wasmtime-internal-cranelift"];

/// Brings the copies up to date. One whose patch is unchanged is not touched, so it is not rebuilt.
pub fn prepare() -> Result<()> {
    let sources = xtask::work_dir().join("src");
    fs::create_dir_all(&sources).with_context(|| format!("cannot create {}", sources.display()))?;
    let lock = fs::File::create(sources.join("lock"))?;
    lock.lock()?;
    CRATES.iter().try_for_each(|name| {
        prepare_crate(&sources, name).with_context(|| format!("cannot patch {name} {VERSION}"))
    })
}

fn prepare_crate(sources: &Path, name: &str) -> Result<()> {
    let path = xtask::root().join(format!("crates/wasmtime/patches/{name}.patch"));
    let patch = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    // `git apply` skips what stands before the first header.
    let patch: String = [format!("For {name} {VERSION}").as_str()]
        .into_iter()
        .chain(patch.lines())
        .flat_map(|line| [line, "\n"])
        .collect();

    let copy = sources.join(name);
    let applied = copy.join("applied.patch");
    if fs::read_to_string(&applied).is_ok_and(|applied| applied == patch) {
        return Ok(());
    }
    eprintln!("Patching {name} {VERSION}");
    let original = xtask::fetch(name, VERSION)?;
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }
    for file in xtask::files_under(&original)? {
        let target = copy.join(file.strip_prefix(&original)?);
        fs::create_dir_all(target.parent().unwrap_or(&copy))?;
        fs::copy(file, target)?;
    }
    let pending = copy.join("pending.patch");
    fs::write(&pending, patch)?;
    xtask::output(
        Command::new("git")
            .args(["apply", "pending.patch"])
            .current_dir(&copy)
            // Inside a repository, git would take the patch's paths from that repository's root.
            .env("GIT_CEILING_DIRECTORIES", sources)
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE"),
    )?;
    // Last, so that an interrupted run starts again.
    Ok(fs::rename(pending, applied)?)
}
