//! Fingerprints the pass's source, so that Wasmtime's cache never serves another pass's code.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{fs, io};

fn main() -> io::Result<()> {
    let mut pending = Vec::from(["src", "../loopopt/src", "../scev/src"].map(PathBuf::from));
    for dir in &pending {
        println!("cargo::rerun-if-changed={}", dir.display());
    }
    let mut files = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(entry?.path());
            }
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push((fs::read(&path)?, path));
        }
    }
    files.sort();
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", hasher.finish());
    Ok(())
}
