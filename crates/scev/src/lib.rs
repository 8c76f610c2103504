//! Scalar evolution for Cranelift IR: loops, recurrences, ranges, trip counts and dependences.
//!
//! The analysis never changes the function. Its answers hold for wrapping arithmetic, and depend
//! on the function alone, not on what was asked before.
//!
//! ```
//! use clif_scev::{LoopForest, Scev, Scope};
//! use cranelift_codegen::dominator_tree::DominatorTree;
//! use cranelift_codegen::flowgraph::ControlFlowGraph;
//!
//! let func = cranelift_reader::parse_functions(
//!     "function %f(i32) {
//!     block0(v0: i32):
//!         v1 = iconst.i32 0
//!         jump block1(v1)
//!     block1(v2: i32):
//!         v3 = icmp slt v2, v0
//!         brif v3, block2, block3
//!     block2:
//!         v4 = iconst.i32 1
//!         v5 = iadd v2, v4
//!         jump block1(v5)
//!     block3:
//!         return
//!     }",
//! )
//! .unwrap()
//! .remove(0);
//! let cfg = ControlFlowGraph::with_function(&func);
//! let domtree = DominatorTree::with_function(&func, &cfg);
//! let loops = LoopForest::new(&func, &cfg, &domtree);
//! let mut scev = Scev::new(&func, &cfg, &domtree, &loops);
//!
//! let l = loops.loops().next().unwrap();
//! let i = scev.expr(func.dfg.block_params(loops.header(l))[0]).unwrap();
//! assert_eq!(scev.display(i).to_string(), "{0,+,1}<block1>");
//!
//! let count = scev.backedges(l).unwrap();
//! assert_eq!(scev.display(count.backedges).to_string(), "smax(v0, 0)");
//!
//! let body = Scope::at(loops.latches(l)[0]);
//! assert_eq!(scev.signed_range(i, &body), (0, i64::from(i32::MAX) - 1));
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod analysis;
mod closed;
mod count;
mod edges;
mod exits;
mod expr;
mod facts;
mod int;
mod loops;
mod memory;
mod meter;
mod recurrence;
mod report;
mod simulate;
mod tall;
mod values;

pub use analysis::Scev;
pub use count::{Count, NoCount};
pub use exits::{Exit, ExitKind};
pub use expr::{BinOp, Cond, Expr, Exprs, Kind, Leaf, Scaling};
pub use facts::Scope;
pub use int::is_word;
pub use loops::{Loop, LoopForest};
pub use memory::{
    Access, Assuming, Dependence, Distance, Extent, Independence, Level, Origin, Pattern, Unknown,
    overlapping_distances,
};
pub use meter::Meter;
pub use report::{Report, report};
