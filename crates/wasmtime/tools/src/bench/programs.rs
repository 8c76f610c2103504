//! Real programs: libraries from crates.io, each under a driver in `programs/`.

use super::{Benchmark, Entry, Group, Source, clang};
use anyhow::{Context, Result};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A C library that a `-sys` crate ships.
#[derive(Hash)]
struct Library {
    name: &'static str,
    package: &'static str,
    version: &'static str,
    /// Where its headers are, in the package.
    dir: &'static str,
    /// Its C files, and directories of them, in `dir`.
    sources: &'static str,
    flags: &'static str,
}

const LIBRARIES: [Library; 5] = [
    Library {
        name: "sqlite",
        package: "libsqlite3-sys",
        version: "0.41.0",
        dir: "sqlite3",
        sources: "sqlite3.c",
        flags: "-DSQLITE_OS_OTHER -DSQLITE_THREADSAFE=0 -DSQLITE_TEMP_STORE=3 \
                -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_OMIT_LOCALTIME -DSQLITE_OMIT_WAL",
    },
    Library {
        name: "bzip2",
        package: "bzip2-sys",
        version: "0.1.13",
        dir: "bzip2-1.0.8",
        sources: "blocksort.c bzlib.c compress.c crctable.c decompress.c huffman.c randtable.c",
        flags: "-DBZ_NO_STDIO",
    },
    Library {
        name: "lz4",
        package: "lz4-sys",
        version: "1.11.1",
        dir: "liblz4/lib",
        sources: "lz4.c lz4hc.c",
        flags: "",
    },
    Library {
        name: "zlib",
        package: "libz-sys",
        version: "1.1.33",
        dir: "src/zlib",
        sources: "adler32.c compress.c crc32.c deflate.c inffast.c inflate.c inftrees.c trees.c \
                  uncompr.c zutil.c",
        flags: "",
    },
    Library {
        name: "zstd",
        package: "zstd-sys",
        version: "2.2.1",
        dir: "zstd/lib",
        sources: "common compress decompress",
        flags: "-DZSTD_DISABLE_ASM -DZSTD_TRACE=0",
    },
];

const RUST: &str = "rust-codecs";
const RUST_TARGET: &str = "wasm32-unknown-unknown";

pub fn names() -> impl Iterator<Item = &'static str> {
    LIBRARIES.iter().map(|library| library.name).chain([RUST])
}

/// `None` for the Rust program, if Rust's Wasm target is not installed.
pub fn build(name: &str) -> Result<Option<Source>> {
    let drivers = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs");
    let path = match LIBRARIES.iter().find(|library| library.name == name) {
        Some(library) => {
            let sources = [format!("{name}.c"), "driver.h".into()].map(|file| drivers.join(file));
            Some(clang::build(name, &sources, library, || {
                arguments(library)
            })?)
        }
        None => build_rust(&drivers.join(RUST))?,
    };
    Ok(path.map(|path| Source {
        modules: vec![path],
        benchmarks: vec![Benchmark {
            name: name.into(),
            group: Group::Programs,
            subject: None,
            entry: Entry::Run,
        }],
    }))
}

fn arguments(library: &Library) -> Result<Vec<OsString>> {
    eprintln!("Building {}", library.name);
    let dir = xtask::fetch(library.package, library.version)?.join(library.dir);
    let flags = library
        .flags
        .split_whitespace()
        .chain(["-DNDEBUG", "-w", "-I"]);
    let mut args: Vec<OsString> = flags.map(Into::into).collect();
    args.push(dir.clone().into());
    for source in library.sources.split_whitespace() {
        let files = xtask::files_under(&dir.join(source))?;
        args.extend(
            files
                .into_iter()
                .filter(|file| clang::is_c(file))
                .map(Into::into),
        );
    }
    Ok(args)
}

fn build_rust(package: &Path) -> Result<Option<PathBuf>> {
    let rustc = env::var_os("WASM_RUSTC").unwrap_or("rustc".into());
    let print = ["--print=target-libdir", "--target", RUST_TARGET];
    let libraries = String::from_utf8(xtask::output(Command::new(&rustc).args(print))?)?;
    if !Path::new(libraries.trim_end()).exists() {
        eprintln!("Skipping {RUST}: it needs `rustup target add {RUST_TARGET}`");
        return Ok(None);
    }
    let target = xtask::work_dir().join("bench").join(RUST);
    let mut cargo = xtask::cargo();
    cargo.args(["build", "--quiet", "--release", "--target", RUST_TARGET]);
    cargo
        .arg("--target-dir")
        .arg(&target)
        .env("RUSTC", rustc)
        .current_dir(package);
    xtask::output(&mut cargo).with_context(|| format!("cannot build {RUST}"))?;
    Ok(Some(
        target.join(RUST_TARGET).join("release/rust_codecs.wasm"),
    ))
}
