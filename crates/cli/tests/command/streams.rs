//! Standard streams that are full, or that have lost their reader.

use crate::support::{SUM, command};
use std::fs::File;
use std::process::Stdio;

const FAST_LOOP: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../filetests/runner/fast-loop.clif"
);

fn full() -> Stdio {
    File::create("/dev/full").unwrap().into()
}

fn unread() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!("test run\n{SUM}; param: v0 = 0..50\n; print: %sum(4)");
    std::fs::write(&file, text).unwrap();
    for subcommand in [
        "opt", "analyze", "compile", "run", "check", "test", "--help",
    ] {
        let no_space =
            "error: cannot write to standard output: No space left on device (os error 28)\n";
        for (stream, message) in [(full(), no_space), (unread(), "")] {
            let mut command = command(&[subcommand]);
            let ran = command.arg(file.path()).stdout(stream).output().unwrap();
            let err = String::from_utf8(ran.stderr).unwrap();
            assert_eq!(
                (ran.status.code(), &*err),
                (Some(1), message),
                "{subcommand}"
            );
        }
    }
}

#[test]
fn lost_messages_leave_the_exit_status_alone_and_lost_remarks_fail() {
    for (args, code) in [
        (&["opt", "absent.clif"][..], 1),
        (&["opt", "--unknown"], 2),
        // These warn.
        (&["opt", "/dev/null"], 0),
        (&["run", "/dev/null"], 0),
        (&["opt", "--print-stages", FAST_LOOP], 0),
        (&["opt", "--remarks", FAST_LOOP], 1),
    ] {
        for stream in [full(), unread()] {
            let ran = command(args).stderr(stream).output().unwrap();
            assert_eq!(ran.status.code(), Some(code), "{args:?}");
        }
    }
}
