//! The analysis of one function: its caches, and where expressions are invariant or available.
//!
//! Answers come in layers, and each reads only those before it: values as expressions (`values`,
//! `recurrence`), then facts and trip counts, loop by loop in order (`facts`, `count`), then
//! closed forms (`closed`). No layer sees a half-made answer, so the order of queries cannot show.

use std::cell::OnceCell;
use std::fmt::{self, Display, Formatter};
use std::rc::Rc;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst, Value, ValueDef};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::closed::ClosedForms;
use crate::count::Summary;
use crate::edges::Edges;
use crate::expr::{LoopNames, Printer};
use crate::facts::Sites;
use crate::tall::Nest;
use crate::values::Values;
use crate::{Cond, Expr, Exprs, Kind, Loop, LoopForest};

/// Scalar evolution of one function. It works on demand and remembers its answers; after the
/// function changes, make a new one.
///
/// ```
/// use clif_scev::{LoopForest, Scev};
/// use cranelift_codegen::dominator_tree::DominatorTree;
/// use cranelift_codegen::flowgraph::ControlFlowGraph;
///
/// let functions = cranelift_reader::parse_functions(
///     "function %by_threes() {
///     block0:
///         v0 = iconst.i32 0
///         jump block1(v0)
///     block1(v1: i32):
///         v2 = iconst.i32 3
///         v3 = iadd v1, v2
///         v4 = iconst.i32 30
///         v5 = icmp ult v3, v4
///         brif v5, block1(v3), block2
///     block2:
///         return
///     }",
/// )?;
/// let func = &functions[0];
/// let cfg = ControlFlowGraph::with_function(func);
/// let domtree = DominatorTree::with_function(func, &cfg);
/// let loops = LoopForest::new(func, &cfg, &domtree);
/// let mut scev = Scev::new(func, &cfg, &domtree, &loops);
///
/// let count = scev.backedges(loops.loops().next().unwrap()).unwrap();
/// assert_eq!(scev.display(count.backedges).to_string(), "9");
/// # Ok::<(), cranelift_reader::ParseError>(())
/// ```
pub struct Scev<'f> {
    /// The arena of every expression returned. Clients build their own in it too.
    pub exprs: Exprs,
    pub(crate) cx: Graph<'f>,
    cfg: &'f ControlFlowGraph,
    edges: OnceCell<Rc<Edges>>,
    pub(crate) nests: OnceCell<SecondaryMap<Loop, Nest>>,
    pub(crate) values: Values,
    pub(crate) sites: Sites,
    /// What is known of some loops, and of all whose headers dominate theirs.
    pub(crate) summaries: FxHashMap<Loop, Summary>,
    pub(crate) closed: ClosedForms,
}

/// The function and the shape of its control flow.
#[derive(Clone, Copy)]
pub(crate) struct Graph<'f> {
    pub func: &'f Function,
    pub domtree: &'f DominatorTree,
    pub loops: &'f LoopForest,
}

impl<'f> Scev<'f> {
    /// An analysis of `func`, which must pass Cranelift's verifier. Does no work yet.
    pub fn new(
        func: &'f Function,
        cfg: &'f ControlFlowGraph,
        domtree: &'f DominatorTree,
        loops: &'f LoopForest,
    ) -> Self {
        Self {
            exprs: Exprs::new(),
            cx: Graph {
                func,
                domtree,
                loops,
            },
            cfg,
            edges: OnceCell::new(),
            nests: OnceCell::new(),
            values: Values::default(),
            sites: Sites::default(),
            summaries: FxHashMap::default(),
            closed: ClosedForms::default(),
        }
    }

    /// The function under analysis.
    pub fn func(&self) -> &'f Function {
        self.cx.func
    }

    /// Its control-flow graph.
    pub fn cfg(&self) -> &'f ControlFlowGraph {
        self.cfg
    }

    /// Its dominator tree.
    pub fn domtree(&self) -> &'f DominatorTree {
        self.cx.domtree
    }

    /// Its loops.
    pub fn loops(&self) -> &'f LoopForest {
        self.cx.loops
    }

    /// Whether `e` keeps one value while `l` runs. Symbols count as invariant.
    pub fn is_invariant(&self, e: Expr, l: Loop) -> bool {
        self.cx.is_invariant(&self.exprs, e, l)
    }

    /// [`Exprs::is_available`] in this function.
    pub fn is_available(&self, e: Expr, at: Inst) -> bool {
        self.exprs
            .is_available(e, at, self.cx.func, self.cx.domtree, self.cx.loops)
    }

    /// The operands of `e` as an add recurrence `{start,+,step,+,...}<l>`, each invariant in `l`.
    /// An invariant `e` has just one, and an affine one has two.
    pub fn as_recurrence(&mut self, e: Expr, l: Loop) -> Option<SmallVec<[Expr; 2]>> {
        self.cx.as_recurrence(&mut self.exprs, e, l)
    }

    /// Prints `e`, with recurrences as `{start,+,step}<blockN>`.
    pub fn display(&self, e: Expr) -> impl Display {
        fmt::from_fn(move |f| self.printer().expr(f, e))
    }

    /// Prints `cond` likewise.
    pub fn display_cond(&self, cond: Cond) -> impl Display {
        fmt::from_fn(move |f| self.printer().cond(f, cond))
    }

    pub(crate) fn printer(&self) -> Printer<'_> {
        Printer {
            exprs: &self.exprs,
            names: &self.cx,
        }
    }

    pub(crate) fn edges(&self) -> Rc<Edges> {
        Rc::clone(self.edges.get_or_init(|| Rc::new(Edges::new(self.cx))))
    }

    /// `e` with values and iteration numbers replaced. `None` if the result is oversized.
    pub(crate) fn replace_leaves(
        &mut self,
        e: Expr,
        mut replace: impl FnMut(&mut Self, Expr) -> Option<Expr>,
    ) -> Option<Expr> {
        let mut changes: SmallVec<[(Expr, Expr); 4]> = SmallVec::new();
        for leaf in self.exprs.leaves(e) {
            changes.extend(
                replace(self, leaf)
                    .filter(|&new| new != leaf)
                    .map(|new| (leaf, new)),
            );
        }
        if changes.is_empty() {
            return (!self.exprs.is_oversized(e)).then_some(e);
        }
        self.exprs.substitute(e, &mut |_, part| {
            changes
                .iter()
                .find(|change| change.0 == part)
                .map(|change| change.1)
        })
    }
}

impl Graph<'_> {
    /// The block that defines `value`, if it is reachable.
    pub fn home(self, value: Value) -> Option<Block> {
        let block = match self.func.dfg.value_def(value) {
            ValueDef::Result(inst, _) => self.func.layout.inst_block(inst)?,
            ValueDef::Param(block, _) => block,
            ValueDef::Union(..) => return None,
        };
        self.domtree.is_reachable(block).then_some(block)
    }

    /// The block at which a value or an iteration number changes.
    pub fn leaf_home(self, leaf: Kind) -> Option<Block> {
        match leaf {
            Kind::Value(value) => self.home(value),
            Kind::Iteration(l) => Some(self.loops.header(l)),
            _ => None,
        }
    }

    pub fn is_invariant(self, exprs: &Exprs, e: Expr, l: Loop) -> bool {
        exprs.all(e, &mut |part| !self.varies(exprs.kind(part), l))
    }

    /// Whether all that changes in `e` while `l` runs is the iteration number of `l`.
    pub fn is_function_of_iteration(self, exprs: &Exprs, e: Expr, l: Loop) -> bool {
        exprs.all(e, &mut |part| {
            exprs.kind(part) == Kind::Iteration(l) || !self.varies(exprs.kind(part), l)
        })
    }

    pub fn as_recurrence(self, exprs: &mut Exprs, e: Expr, l: Loop) -> Option<SmallVec<[Expr; 2]>> {
        let operands = exprs.coefficients(e, l)?;
        operands
            .iter()
            .all(|&operand| self.is_invariant(exprs, operand, l))
            .then_some(operands)
    }

    /// The start and step of `e`, if it is affine in `l` and not invariant.
    pub fn as_affine(self, exprs: &mut Exprs, e: Expr, l: Loop) -> Option<Affine> {
        match self.as_recurrence(exprs, e, l)?[..] {
            [start, step] => Some(Affine { e, start, step }),
            _ => None,
        }
    }
}

/// `e` is `{start,+,step}`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Affine {
    pub e: Expr,
    pub start: Expr,
    pub step: Expr,
}

impl LoopNames for Graph<'_> {
    fn write_name(&self, f: &mut Formatter, l: Loop) -> fmt::Result {
        write!(f, "{}", self.loops.header(l))
    }

    fn varies(&self, leaf: Kind, l: Loop) -> bool {
        self.leaf_home(leaf)
            .is_some_and(|block| self.loops.contains(l, block))
    }
}
