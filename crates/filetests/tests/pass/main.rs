//! Properties of the whole pass that a filetest cannot state.

mod bounded;
mod hazards;
mod huge;
mod portable;
mod preserved;
mod repeatable;
mod support;
