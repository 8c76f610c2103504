//! Sample functions, and ways to run the command on them.

use std::io::Write;
use std::process::{Command, Stdio};

pub const SUM: &str = "function %sum(i32) -> i32 {
block0(v0: i32):
    v1 = iconst.i32 0
    jump block1(v1, v1)

block1(v2: i32, v3: i32):
    v4 = imul v2, v2
    v5 = bxor v3, v4
    v6 = iconst.i32 1
    v7 = iadd v2, v6
    v8 = icmp ult v7, v0
    brif v8, block1(v7, v5), block2

block2:
    return v5
}
";

/// A loop that the pass improves.
pub const FILL: &str = include_str!("../../../../filetests/runner/fast-loop.clif");

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub fn run_command(command: &mut Command, input: &[u8]) -> Ran {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    // A command that rejects its arguments does not read.
    let _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        code: output.status.code(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_clif-loopopt"));
    command.args(args).env_remove("CRANELIFT_TEST_BLESS");
    command
}

pub fn run(args: &[&str], input: &str) -> Ran {
    run_command(&mut command(args), input.as_bytes())
}

/// Runs `text` as a filetest.
pub fn test(text: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    run(&["test", file.path().to_str().unwrap()], "")
}

#[track_caller]
pub fn succeed(args: &[&str], input: &str) -> String {
    let ran = run(args, input);
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran.out
}

#[track_caller]
pub fn assert_rejected(ran: &Ran, cause: &str) {
    assert!(matches!(ran.code, Some(1 | 2)), "{:?}", ran.code);
    assert!(
        ran.err.contains(cause) && !ran.err.contains("panicked"),
        "{}",
        ran.err
    );
    assert_eq!(ran.out, "");
}
