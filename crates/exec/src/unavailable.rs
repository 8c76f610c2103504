//! Why there is no machine for a target.

use std::fmt;

/// Why a target's code cannot run here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// A program is not installed. The text says what to install.
    NotInstalled(String),
    /// Installing something would not help.
    Unsupported(String),
    /// It should have worked, but the system refused.
    Failed(String),
}

impl Unavailable {
    /// Whether a test has to fail rather than be skipped: something went wrong, or a program is
    /// missing and `CI` is set.
    pub fn fails_tests(&self) -> bool {
        match self {
            Unavailable::NotInstalled(_) => std::env::var_os("CI").is_some(),
            Unavailable::Unsupported(_) => false,
            Unavailable::Failed(_) => true,
        }
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Unavailable::NotInstalled(cause)
        | Unavailable::Unsupported(cause)
        | Unavailable::Failed(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Unavailable {}
