//! Rewrites of the form, ahead of its schedule.
//!
//! Each turns some results into copies of other nodes. Replicating the form then rebuilds what
//! stands on them, so that it folds again.

mod collapse;
mod flatten;
mod interchange;
mod narrow;
mod promote;
pub(crate) mod reroll;

pub(crate) use collapse::collapse;
pub(crate) use flatten::{Flatten, flatten};
pub(crate) use interchange::interchange;
pub(crate) use narrow::narrow;
pub(crate) use promote::promote;
