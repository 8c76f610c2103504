//! The arena of immutable, hash-consed integer expressions.
//!
//! The canonical form is a polynomial over atoms, modulo 2^w. A recurrence is a polynomial in
//! its loop's [`Kind::Iteration`]: `{a,+,b,+,c}` is `a + b*i + c*C(i, 2)`. So building an
//! expression needs no knowledge of what is invariant, and evaluating at an iteration is
//! substitution. Every fold here holds for all values of the leaves; those that need a fact belong
//! to the analysis.

mod binary;
mod cond;
mod constant;
mod convert;
mod counter;
mod display;
mod evaluate;
mod instruction;
mod polynomial;
mod walk;

use std::hash::{Hash, Hasher};

use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::{Type, Value};
use hashbrown::HashTable;
use rustc_hash::FxHasher;
use smallvec::SmallVec;

pub use binary::BinOp;
pub use cond::Cond;
pub use counter::Scaling;
pub use evaluate::Leaf;

pub(crate) use constant::result as constant_result;
pub(crate) use counter::MAX_DEGREE;
pub(crate) use display::{LoopNames, Printer};
pub(crate) use polynomial::{Factors, Terms};

use crate::{Loop, Meter, int};

/// The most nodes in an expression, counted as a tree. It bounds the time of every walk.
const MAX_SIZE: u16 = 400;
/// The most levels in an expression. It bounds the stack of every walk.
const MAX_DEPTH: u8 = 32;
/// The most terms in a sum. It bounds the memory that one instruction can cost.
const MAX_TERMS: usize = 32;

/// An expression in an [`Exprs`]. Two that have the same canonical form have the same id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Expr(u32);
entity_impl!(Expr, "e");

/// The top node of an expression. Operands have the node's type unless stated otherwise.
///
/// Code that evaluates or emits expressions has to know every kind, so a new one is a breaking change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind<'a> {
    /// A constant, sign-extended from its type.
    Const(i64),
    /// What this SSA value was last given.
    Value(Value),
    /// An unknown that the client defines.
    Symbol(u32),
    /// How many back edges the loop has taken since it was last entered, wrapped to the type:
    /// `{0,+,1}`. After the loop it keeps the number of the last iteration.
    Iteration(Loop),
    /// `constant + Σ coefficient * monomial`. A lone scaled monomial is a sum too.
    Sum {
        /// Sign-extended.
        constant: i64,
        /// Non-zero, sign-extended coefficients of distinct monomials, none a sum or a constant.
        terms: &'a [(i64, Expr)],
    },
    /// Two or more factors, none constant; a power repeats its factor. A factor is a sum or a
    /// product only where multiplying out would have been too large.
    Product(&'a [Expr]),
    /// Zero extension of a narrower operand.
    Zext(Expr),
    /// Sign extension of a narrower operand.
    Sext(Expr),
    /// The low bits of a wider operand.
    Trunc(Expr),
    /// What the instruction [`BinOp::opcode`] computes. Where a division would trap it
    /// divides by 1 instead, so every expression has a value: see [`Exprs::can_trap`].
    Binary(BinOp, Expr, Expr),
    /// The number of leading zeros.
    Clz(Expr),
    /// The number of trailing zeros.
    Ctz(Expr),
    /// `then` if `cond` holds, else `otherwise`.  An `icmp` is a select of 1 and 0.
    Select {
        /// An `eq`, `slt` or `ult` on operands of any one type.
        cond: Cond,
        /// The value where `cond` holds.
        then: Expr,
        /// The value where it does not.
        otherwise: Expr,
    },
    /// The binomial coefficient C(n, k) of an unsigned `n`, for k ≥ 2, wrapped to the type.
    /// [`Exprs::choose_factors`] spells it as a product.
    Choose(Expr, u32),
    /// `start`, scaled `times` times over. Shifts turn into plain nodes once `times` no longer
    /// depends on an iteration; powers and repeated division have no short instruction sequence.
    Geometric {
        /// What each step does.
        op: Scaling,
        /// The value before any step; 1 for [`Scaling::Mul`].
        start: Expr,
        /// The factor, divisor or shift amount of each step.
        by: Expr,
        /// The number of steps: unsigned, of any type.
        times: Expr,
    },
}

/// A node's kind, with its lists as ranges of the arena's pools.
#[derive(Clone, Copy, Debug)]
enum Stored {
    Plain(Kind<'static>),
    Sum,
    Product { start: u32, len: u32 },
}

#[derive(Clone, Copy, Debug)]
struct Node {
    stored: Stored,
    /// Depends on the structure alone, never on ids. Operands are sorted by it.
    key: u64,
    /// Every node is a polynomial too: this, plus a range of the arena's terms.
    constant: i64,
    terms: (u32, u32),
    ty: Type,
    size: u16,
    depth: u8,
    trailing_zeros: u8,
    leading_zeros: u8,
    can_trap: bool,
    has_iteration: bool,
}

/// An arena of expressions over `i8` to `i64`. It borrows nothing.
///
/// ```
/// use clif_scev::Exprs;
/// use cranelift_codegen::ir::types::I32;
///
/// let mut exprs = Exprs::new();
/// let (x, y) = (exprs.symbol(I32, 0), exprs.symbol(I32, 1));
/// let next = exprs.offset(x, 1);
/// let (a, b) = (exprs.mul(next, y), exprs.mul(y, x));
/// assert_eq!(exprs.sub(a, b), y);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Exprs {
    /// What the work on these expressions is charged to.
    pub meter: Meter,
    nodes: PrimaryMap<Expr, Node>,
    terms: Vec<(i64, Expr)>,
    factors: Vec<Expr>,
    table: HashTable<Expr>,
}

impl Exprs {
    /// An empty arena.
    pub fn new() -> Self {
        Self::default()
    }

    /// Forgets every expression and the meter, and keeps the memory for new ones.
    pub fn clear(&mut self) {
        self.meter = Meter::default();
        self.nodes.clear();
        self.terms.clear();
        self.factors.clear();
        self.table.clear();
    }

    /// The top node of `e`.
    #[inline(always)]
    pub fn kind(&self, e: Expr) -> Kind<'_> {
        match self.nodes[e].stored {
            Stored::Plain(kind) => kind,
            Stored::Sum => Kind::Sum {
                constant: self.nodes[e].constant,
                terms: self.term_list(e),
            },
            Stored::Product { start, len } => {
                Kind::Product(&self.factors[start as usize..][..len as usize])
            }
        }
    }

    /// The type of `e`.
    #[inline]
    pub fn ty(&self, e: Expr) -> Type {
        self.nodes[e].ty
    }

    /// The value of a constant, sign-extended.
    #[inline]
    pub fn as_const(&self, e: Expr) -> Option<i64> {
        let node = &self.nodes[e];
        (node.terms.0 == node.terms.1).then_some(node.constant)
    }

    /// The value of a constant, zero-extended.
    pub fn as_unsigned(&self, e: Expr) -> Option<u64> {
        self.as_const(e).map(|c| int::unsigned(self.ty(e), c))
    }

    /// The constant `c`, wrapped to `ty`.
    pub fn constant(&mut self, ty: Type, c: i64) -> Expr {
        let kind = Kind::Const(int::wrap(ty, c));
        self.intern(ty, kind, Stored::Plain(kind))
    }

    /// An SSA value, taken as it is.
    pub fn value(&mut self, ty: Type, value: Value) -> Expr {
        self.plain(ty, Kind::Value(value))
    }

    /// An unknown that the client defines.
    pub fn symbol(&mut self, ty: Type, id: u32) -> Expr {
        self.plain(ty, Kind::Symbol(id))
    }

    /// The direct children of `e`. Those of a sum are its monomials.
    pub fn operands(&self, e: Expr) -> impl Iterator<Item = Expr> + use<> {
        let mut operands = SmallVec::<[Expr; 8]>::new();
        self.kind(e).each_operand(|operand| operands.push(operand));
        operands.into_iter()
    }

    /// How many low bits the structure of `e` shows to be zero.
    pub fn trailing_zeros(&self, e: Expr) -> u32 {
        self.nodes[e].trailing_zeros.into()
    }

    /// How many high bits the structure of `e` shows to be zero.
    pub fn leading_zeros(&self, e: Expr) -> u32 {
        self.nodes[e].leading_zeros.into()
    }

    /// Whether `e` holds a division whose operands are not safe by their structure alone, in
    /// either arm of a select too. Such a division may be one that the program has not run yet, as
    /// in a loop's step on its first iteration. Code that computes `e` must prove the operands
    /// safe, or replace the divisor by 1 where they are not.
    pub fn can_trap(&self, e: Expr) -> bool {
        self.nodes[e].can_trap
    }

    /// Whether `e` mentions the iteration number of any loop.
    pub fn has_iteration(&self, e: Expr) -> bool {
        self.nodes[e].has_iteration
    }

    /// Whether `e` is past the limits on size and depth. The analysis returns no such expression,
    /// and gives its weakest answer when asked about one.
    #[inline]
    pub fn is_oversized(&self, e: Expr) -> bool {
        let node = &self.nodes[e];
        node.size > MAX_SIZE || node.depth > MAX_DEPTH
    }

    /// The canonical order of operands. The id only parts nodes whose 60-bit hashes collide.
    fn rank(&self, e: Expr) -> (u64, u32) {
        (self.nodes[e].key, e.0)
    }

    #[inline]
    fn term_list(&self, e: Expr) -> &[(i64, Expr)] {
        let (start, end) = self.nodes[e].terms;
        &self.terms[start as usize..end as usize]
    }

    fn plain(&mut self, ty: Type, kind: Kind<'static>) -> Expr {
        self.intern(ty, kind, Stored::Plain(kind))
    }

    fn sum_node(&mut self, ty: Type, constant: i64, terms: &[(i64, Expr)]) -> Expr {
        self.meter.spend(terms.len() / 2);
        self.intern(ty, Kind::Sum { constant, terms }, Stored::Sum)
    }

    fn product_node(&mut self, ty: Type, factors: &[Expr]) -> Expr {
        let (start, len) = (self.factors.len() as u32, factors.len() as u32);
        self.intern(ty, Kind::Product(factors), Stored::Product { start, len })
    }

    /// Inlined, so that a caller who names the kind gets a search for that kind alone.
    #[inline(always)]
    fn intern(&mut self, ty: Type, kind: Kind, stored: Stored) -> Expr {
        self.meter.spend(1);
        let key = self.key_of(ty, kind);
        let is_same =
            |&e: &Expr| self.nodes[e].key == key && self.ty(e) == ty && self.kind(e) == kind;
        match self.table.find(scramble(key), is_same) {
            Some(&e) => e,
            None => self.create(ty, kind, stored, key),
        }
    }

    fn create(&mut self, ty: Type, kind: Kind, stored: Stored, key: u64) -> Expr {
        let (e, first_term) = (self.nodes.next_key(), self.terms.len() as u32);
        let constant = match kind {
            Kind::Const(constant) => constant,
            Kind::Sum { constant, terms } => {
                self.terms.extend_from_slice(terms);
                constant
            }
            _ => {
                self.terms.push((1, e));
                0
            }
        };
        if let Kind::Product(factors) = kind {
            self.factors.extend_from_slice(factors);
        }
        let mut node = Node {
            stored,
            key,
            constant,
            terms: (first_term, self.terms.len() as u32),
            ty,
            size: 1,
            depth: 1,
            trailing_zeros: self.trailing_zeros_of(ty, kind).min(ty.bits()) as u8,
            leading_zeros: self.leading_zeros_of(ty, kind).min(ty.bits()) as u8,
            can_trap: self.traps_itself(kind),
            has_iteration: matches!(kind, Kind::Iteration(_)),
        };
        if matches!(kind, Kind::Sum { terms, .. } if terms.len() > MAX_TERMS) {
            node.size = u16::MAX;
        }
        kind.each_operand(|operand| {
            let operand = &self.nodes[operand];
            node.size = node.size.saturating_add(operand.size);
            node.depth = node.depth.max(operand.depth.saturating_add(1));
            node.can_trap |= operand.can_trap;
            node.has_iteration |= operand.has_iteration;
        });
        self.nodes.push(node);
        let nodes = &self.nodes;
        self.table
            .insert_unique(scramble(key), e, |&e| scramble(nodes[e].key));
        e
    }

    /// Leaves sort by their number, which prints well; other nodes by a hash of their structure.
    #[inline(always)]
    fn key_of(&self, ty: Type, kind: Kind) -> u64 {
        let leaf =
            |class: u64, index: u32| class << 60 | u64::from(index) << 8 | u64::from(ty.bits());
        let mut hasher = FxHasher::default();
        let (class, detail) = match kind {
            Kind::Value(value) => return leaf(0, value.as_u32()),
            Kind::Symbol(id) => return leaf(1, id),
            Kind::Iteration(l) => return leaf(2, l.as_u32()),
            Kind::Product(_) => (3, 0),
            Kind::Zext(_) => (4, 0),
            Kind::Sext(_) => (5, 0),
            Kind::Trunc(_) => (6, 0),
            Kind::Binary(op, ..) => (7, op as i64),
            Kind::Clz(_) => (8, 0),
            Kind::Ctz(_) => (9, 0),
            Kind::Select { cond, .. } => (10, cond.cc as i64),
            Kind::Choose(n, k) => {
                return 11 << 60 | scramble(self.nodes[n].key) >> 12 << 8 | u64::from(k as u8);
            }
            Kind::Geometric { op, .. } => (12, op as i64),
            Kind::Sum { constant, terms } => {
                terms
                    .iter()
                    .for_each(|term| hasher.write_u64(scramble(term.0 as u64)));
                (13, constant)
            }
            Kind::Const(c) => (14, c),
        };
        (scramble(detail as u64), ty.bits()).hash(&mut hasher);
        kind.each_operand(|operand| hasher.write_u64(scramble(self.nodes[operand].key)));
        class << 60 | scramble(hasher.finish()) >> 4
    }

    fn trailing_zeros_of(&self, ty: Type, kind: Kind) -> u32 {
        let zeros = |e| self.trailing_zeros(e);
        match kind {
            Kind::Const(c) => int::trailing_zeros(ty, c),
            Kind::Sum { constant, terms } => terms
                .iter()
                .map(|&(c, monomial)| c.trailing_zeros() + zeros(monomial))
                .fold(constant.trailing_zeros(), u32::min),
            Kind::Product(factors) => factors.iter().map(|&f| zeros(f)).sum(),
            Kind::Zext(x) | Kind::Sext(x) | Kind::Trunc(x) => zeros(x),
            Kind::Select {
                then: a,
                otherwise: b,
                ..
            } => zeros(a).min(zeros(b)),
            Kind::Binary(op, a, b)
                if op.is_min_or_max() || matches!(op, BinOp::Urem | BinOp::Srem) =>
            {
                zeros(a).min(zeros(b))
            }
            _ => 0,
        }
    }

    fn leading_zeros_of(&self, ty: Type, kind: Kind) -> u32 {
        let zeros = |e| self.leading_zeros(e);
        match kind {
            Kind::Const(c) => int::leading_zeros(ty, c),
            Kind::Zext(x) => zeros(x) + ty.bits() - self.ty(x).bits(),
            Kind::Trunc(x) => zeros(x).saturating_sub(self.ty(x).bits() - ty.bits()),
            Kind::Select {
                then: a,
                otherwise: b,
                ..
            }
            | Kind::Binary(BinOp::Umax, a, b) => zeros(a).min(zeros(b)),
            Kind::Binary(BinOp::Umin, a, b) => zeros(a).max(zeros(b)),
            Kind::Binary(BinOp::Udiv | BinOp::Ushr, a, b) => {
                zeros(a)
                    + self
                        .as_unsigned(b)
                        .and_then(u64::checked_ilog2)
                        .unwrap_or(0)
            }
            Kind::Binary(BinOp::Urem, a, b) => {
                let below = |c: i64| int::leading_zeros(ty, c.wrapping_sub(1));
                zeros(a).max(self.as_const(b).map_or(zeros(b), below))
            }
            _ => 0,
        }
    }

    fn traps_itself(&self, kind: Kind) -> bool {
        match kind {
            Kind::Binary(op, a, b) => self.division_can_trap(op, a, b),
            _ => false,
        }
    }
}

impl Kind<'_> {
    /// Calls `f` on each of [`Exprs::operands`], without collecting them.
    #[inline(always)]
    pub fn each_operand(self, f: impl FnMut(Expr)) {
        let list: &[Expr] = match self {
            Kind::Const(_) | Kind::Value(_) | Kind::Symbol(_) | Kind::Iteration(_) => &[],
            Kind::Sum { terms, .. } => return terms.iter().map(|term| term.1).for_each(f),
            Kind::Product(factors) => factors,
            Kind::Zext(x)
            | Kind::Sext(x)
            | Kind::Trunc(x)
            | Kind::Clz(x)
            | Kind::Ctz(x)
            | Kind::Choose(x, _) => &[x],
            Kind::Binary(_, a, b) => &[a, b],
            Kind::Select {
                cond,
                then,
                otherwise,
            } => &[cond.lhs, cond.rhs, then, otherwise],
            Kind::Geometric {
                start, by, times, ..
            } => &[start, by, times],
        };
        list.iter().copied().for_each(f);
    }
}

/// `FxHasher` is linear, so related inputs would collide without this.
fn scramble(x: u64) -> u64 {
    let product = u128::from(x) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
