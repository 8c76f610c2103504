//! Rewrites of the form that keep its loops as they are.
//!
//! Each turns some results into copies of other nodes. Replicating the form then rebuilds what
//! stands on them, so that it folds again.

mod flatten;
mod promote;

pub(crate) use flatten::{Flatten, flatten};
pub(crate) use promote::promote;
