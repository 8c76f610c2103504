//! The `wasmtime` binary: its switches and its cache.

use crate::copy_module;
use clif_loopopt_wasm::options::Options;
use std::fs;
use std::process::Output;
use tempfile::TempDir;

/// A directory with a module, and a cache of its own.
struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("copy.wat"), copy_module("1")).unwrap();
        let config = format!("cache.directory = '{}'", dir.path().join("cache").display());
        fs::write(dir.path().join("cache.toml"), config).unwrap();
        Workspace(dir)
    }

    fn wasmtime(&self, subcommand: &str, args: &str) -> Output {
        let mut command = Options::default()
            .with("-Ccache-config=cache.toml")
            .command(subcommand);
        command
            .args(args.split_whitespace())
            .current_dir(&self.0)
            .output()
            .unwrap()
    }

    fn succeed(&self, subcommand: &str, args: &str) {
        let output = self.wasmtime(subcommand, args);
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    fn compile(&self, options: &str) -> Vec<u8> {
        self.succeed("compile", &format!("{options} -o copy.cwasm copy.wat"));
        fs::read(self.0.path().join("copy.cwasm")).unwrap()
    }

    /// Runs the module, and returns how many compilations the cache then holds.
    fn run(&self, options: &str) -> usize {
        self.succeed(
            "run",
            &format!("{options} --invoke copy copy.wat 4000 0 100"),
        );
        let files = xtask::files_under(&self.0.path().join("cache/modules")).unwrap();
        files
            .iter()
            .filter(|file| file.extension().is_none())
            .count()
    }
}

const OFF: &str = "-C cranelift-loopopt=false";

#[test]
fn the_pass_is_on_unless_switched_off() {
    let dir = Workspace::new();
    let default = dir.compile("");
    assert!(default == dir.compile("-C cranelift-loopopt=true"));
    assert!(default == dir.compile("-C cranelift-loopopt"));
    assert!(default != dir.compile(OFF));
    assert!(dir.compile("-O opt-level=0") == dir.compile(&format!("-O opt-level=0 {OFF}")));
}

#[test]
fn a_bad_value_names_the_setting() {
    let output = Workspace::new().wasmtime("compile", "-C cranelift-loopopt=maybe copy.wat");
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("`loopopt` takes `true` or `false`"));
}

#[test]
fn the_cache_keeps_on_and_off_apart() {
    let dir = Workspace::new();
    assert_eq!(
        ["", "", OFF, OFF, ""].map(|options| dir.run(options)),
        [1, 1, 2, 2, 2]
    );
}

#[test]
fn a_precompiled_module_runs_whatever_the_setting() {
    let dir = Workspace::new();
    dir.compile("");
    dir.succeed(
        "run",
        &format!("{OFF} --allow-precompiled --invoke copy copy.cwasm 4000 0 100"),
    );
}
