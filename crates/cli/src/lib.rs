//! The clif-loopopt command.
