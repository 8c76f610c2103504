//! The standard streams, which can be full or have lost their reader.

use std::fmt::Display;
use std::io::{self, Write};

/// Standard output, whose errors name it.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).map_err(named)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(named)
    }
}

/// `error`, saying that it came from standard output.
pub fn named(error: io::Error) -> io::Error {
    let message = format!("cannot write to standard output: {error}");
    io::Error::new(error.kind(), message)
}

/// Prints a line on standard error. If that fails there is nowhere to say so, and the output and
/// the exit status are still wanted.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}
