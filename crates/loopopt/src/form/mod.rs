//! The one form that every fast loop is planned in and emitted from.
//!
//! Pure values are hash-consed [`Node`]s that stand nowhere in particular. Whatever has an effect
//! or an order is an [`Item`] in a tree of loops. The passes make an [`Affine`] of each integer that
//! is linear in the iteration numbers, and give each loop a count. The form then has no induction
//! variables: the emitter picks them.

mod affine;
mod build;
mod choice;
mod item;
mod op;
mod print;
mod range;
mod verify;
mod walk;

pub(crate) use affine::{Affine, Renumbering};
pub(crate) use choice::extremum_of;
pub(crate) use clif_scev::is_word;
pub(crate) use item::{Access, Claim, Item, Loop, Merge, Phi, Repeat, Spectre, Way, Why};
pub(crate) use op::{Args, Imm, Op, checked_arithmetic};
pub(crate) use range::Range;
pub(crate) use walk::{NodeSet, any_item, each_item, each_own};

use crate::spare::{self, Spares};
use clif_scev::{Expr, Exprs, Kind};
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::{Inst, Opcode, Type, Value};
use cranelift_codegen::packed_option::PackedOption;
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::mem::take;

/// A value of the form.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Node(u32);
entity_impl!(Node, "n");

/// One loop of the nest. A loop's number is above those of the loops around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Level(pub u8);

/// A set of levels, one bit each.
pub(crate) type Levels = u32;

impl Level {
    /// The outermost loop.
    pub const ROOT: Level = Level(0);

    pub fn bit(self) -> Levels {
        1 << self.0
    }
}

/// What a node stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Def {
    /// A value that is defined before the nest.
    Outer(Value),
    /// What the root's header parameter with this index holds on entry.
    Start(usize),
    /// An integer that is linear in the iteration numbers. Integer constants are here too.
    Affine(Affine),
    /// An operation that has no effect and cannot trap.
    Op(Op),
    /// Defined by an item: a load, a phi, a merge or a trapping operation.
    Result,
}

#[derive(Clone)]
struct NodeData {
    def: Def,
    ty: Type,
    varies: Levels,
    range: Range,
    /// The longest chain of nodes that this one stands on. It bounds every recursion over nodes.
    depth: u32,
    /// The expression that names it, once there is one.
    symbol: PackedOption<Expr>,
}

/// The nodes of one nest. Its expressions have no leaves but symbols, which number nodes.
#[derive(Clone)]
pub(crate) struct Form {
    pub exprs: Exprs,
    nodes: PrimaryMap<Node, NodeData>,
    /// Every node but the results, with the hash of its definition.
    index: HashTable<(Node, u64)>,
    deepest: u32,
    has_slots: bool,
    biases: FxHashMap<Inst, f32>,
}

/// The longest chain of dependent pure operations.
pub(crate) const MAX_CHAIN: u32 = 100;

/// A form with more nodes than this does not leave its buffers to the next.
const MAX_SPARE_NODES: usize = 2048;

type Buffers = (Exprs, PrimaryMap<Node, NodeData>, HashTable<(Node, u64)>);

thread_local! {
static SPARES: Spares<Buffers> = Spares::default();
}

impl Default for Form {
    fn default() -> Form {
        let (exprs, nodes, index) = spare::take(&SPARES).unwrap_or_default();
        Form {
            exprs,
            nodes,
            index,
            deepest: 0,
            has_slots: false,
            biases: FxHashMap::default(),
        }
    }
}

impl Drop for Form {
    fn drop(&mut self) {
        if self.len() <= MAX_SPARE_NODES {
            self.exprs.clear();
            self.nodes.clear();
            self.index.clear();
            spare::keep(
                &SPARES,
                (
                    take(&mut self.exprs),
                    take(&mut self.nodes),
                    take(&mut self.index),
                ),
            );
        }
    }
}

impl Form {
    pub fn def(&self, node: Node) -> &Def {
        &self.nodes[node].def
    }

    pub fn ty(&self, node: Node) -> Type {
        self.nodes[node].ty
    }

    /// The levels whose iterations may change `node`.
    pub fn varies(&self, node: Node) -> Levels {
        self.nodes[node].varies
    }

    /// The values that the integer `node` can take, read as signed.
    pub fn range(&self, node: Node) -> Range {
        self.nodes[node].range
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The length of the longest chain of nodes.
    pub fn depth(&self) -> u32 {
        self.deepest
    }

    /// Whether any node is the address of a stack slot.
    pub fn has_slots(&self) -> bool {
        self.has_slots
    }

    /// How likely the `If` with this site is to run its first arm, if that is known.
    pub fn bias(&self, site: Option<Inst>) -> Option<f32> {
        self.biases.get(&site?).copied()
    }

    pub fn set_bias(&mut self, site: Inst, bias: f32) {
        self.biases.insert(site, bias);
    }

    /// Whether `item` loads what is taken to be an invariant.
    pub fn is_hoisted(&self, item: &Item) -> bool {
        matches!(*item, Item::Load { result, .. } if self.varies(result) == 0)
    }

    /// The length of the longest chain of nodes under `node`.
    pub fn depth_of(&self, node: Node) -> u32 {
        self.nodes[node].depth
    }

    pub fn as_op(&self, node: Node) -> Option<&Op> {
        match self.def(node) {
            Def::Op(op) => Some(op),
            _ => None,
        }
    }

    /// The constant that `node` is, sign-extended.
    pub fn as_const(&self, node: Node) -> Option<i64> {
        match self.def(node) {
            Def::Affine(a) if a.is_invariant() => self.exprs.as_const(a.base),
            _ => None,
        }
    }

    /// A new node for an item to define.
    pub fn result(&mut self, ty: Type, varies: Levels) -> Node {
        self.nodes.push(NodeData {
            def: Def::Result,
            ty,
            varies,
            range: Range::of(ty),
            depth: 0,
            symbol: None.into(),
        })
    }

    /// Makes `result`, which no item defines any more, a copy of `value`.
    pub fn define(&mut self, result: Node, value: Node) {
        self.nodes[result].def = Def::Op(Op::new(Opcode::Nop, Imm::None, &[value]));
    }

    /// Records a fact about an invariant that was learnt outside the form.
    pub fn narrow(&mut self, node: Node, range: Range) {
        self.nodes[node].range = self.nodes[node].range.meet(range);
    }

    /// The node for `def`, as it is.
    pub fn intern(&mut self, def: Def, ty: Type) -> Node {
        self.exprs.meter.spend(2);
        let hash = FxBuildHasher.hash_one((&def, ty));
        let is_same = |&(node, _): &(Node, _)| *self.def(node) == def && self.ty(node) == ty;
        if let Some(&(node, _)) = self.index.find(hash, is_same) {
            return node;
        }
        let (varies, range) = match &def {
            Def::Affine(a) => (a.levels(), self.affine_range(a)),
            Def::Op(op) => (
                op.args.iter().fold(0, |m, &a| m | self.varies(a)),
                self.op_range(op, ty),
            ),
            _ => (0, Range::of(ty)),
        };
        let mut depth = 0;
        self.each_operand_of(&def, &mut |n| depth = depth.max(self.nodes[n].depth + 1));
        self.deepest = self.deepest.max(depth);
        self.has_slots |= matches!(
            def,
            Def::Op(Op {
                imm: Imm::Slot(_),
                ..
            })
        );
        let node = self.nodes.push(NodeData {
            def,
            ty,
            varies,
            range,
            depth,
            symbol: None.into(),
        });
        self.index
            .insert_unique(hash, (node, hash), |entry| entry.1);
        node
    }

    fn symbol(&mut self, node: Node) -> Expr {
        let data = &mut self.nodes[node];
        let symbol = data
            .symbol
            .expand()
            .unwrap_or_else(|| self.exprs.symbol(data.ty, node.0));
        data.symbol = symbol.into();
        symbol
    }

    /// The node that `e` is a symbol for.
    pub fn symbol_node(&self, e: Expr) -> Option<Node> {
        match self.exprs.kind(e) {
            Kind::Symbol(n) => Some(Node(n)),
            _ => None,
        }
    }

    /// `node` as a function of the iteration numbers. Every invariant integer is one.
    pub fn affine(&mut self, node: Node) -> Option<Affine> {
        match self.def(node) {
            Def::Affine(a) => Some(a.clone()),
            _ if self.varies(node) == 0 && is_word(self.ty(node)) => {
                Some(Affine::invariant(self.symbol(node)))
            }
            _ => None,
        }
    }

    /// The node for `a`.
    pub fn node(&mut self, a: Affine) -> Node {
        match self.symbol_node(a.base) {
            Some(node) if a.is_invariant() => node,
            _ => {
                let ty = self.exprs.ty(a.base);
                self.intern(Def::Affine(a), ty)
            }
        }
    }

    /// The node for the invariant `e`.
    pub fn invariant(&mut self, e: Expr) -> Node {
        self.node(Affine::invariant(e))
    }

    /// Applies `f` to `node` if that is an affine which varies.
    pub fn map_affine(
        &mut self,
        node: Node,
        f: impl FnOnce(&mut Exprs, &Affine) -> Affine,
    ) -> Node {
        match &self.nodes[node].def {
            Def::Affine(a) if !a.is_invariant() => {
                let mapped = f(&mut self.exprs, a);
                self.node(mapped)
            }
            _ => node,
        }
    }

    pub fn int(&mut self, ty: Type, value: i64) -> Node {
        let e = self.exprs.constant(ty, value);
        self.invariant(e)
    }
}
