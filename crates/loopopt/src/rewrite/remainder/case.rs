//! One way in which a count splits into whole passes and a remainder, and what follows from it.
//!
//! `n & -4` and `n & 3` are not affine in the outer loops, even where `n` is. In a case, the point
//! of the split is the iteration number of one more level, and then they are.

use crate::form::{Affine, Def, Form, Level, Node, Range};
use crate::rewrite::reroll::multiple;
use crate::rewrite::walk::Walk;
use clif_scev::{Expr, Kind};
use cranelift_codegen::ir::{Opcode, Type, types};
use rustc_hash::FxHashMap;

/// The level that stands for the point of the split. No loop has it.
pub(super) const SPLIT: Level = Level(30);
/// The guard keeps the count below 2^`COUNT_BITS`, since LLVM's masks leave out bits above that.
pub(super) const COUNT_BITS: u32 = 28;
/// How many nodes deep masks and comparisons are looked for.
const LOOK_BACK: u32 = 10;

/// An `i64` number of iterations.
#[derive(Clone)]
pub(super) struct Length {
    value: Affine,
    pub range: Range,
}

/// A count is `whole + rest`, where `copies` divides `whole` and exceeds `rest`.
pub(super) struct Case {
    copies: i64,
    count: Length,
    pub whole: Length,
    pub rest: Length,
    specialised: FxHashMap<Node, Node>,
}

impl Length {
    /// The length, as a constant if the case makes it one.
    pub fn value(&self, form: &mut Form) -> Affine {
        match self.range {
            Range { lo, hi } if lo == hi => {
                Affine::invariant(form.exprs.constant(types::I64, lo as i64))
            }
            _ => self.value.clone(),
        }
    }
}

fn cut(form: &mut Form, a: &Affine, ty: Type) -> Affine {
    a.map(&mut form.exprs, |x, e| x.trunc(e, ty))
}

impl Case {
    /// The case in which `count` has whole passes, a remainder, or both.
    pub fn new(
        form: &mut Form,
        count: &Affine,
        copies: i64,
        is_prologue: bool,
        [has_whole, has_rest]: [bool; 2],
    ) -> Case {
        let none = Range::new(0, 0);
        let whole_range = Range::new(copies, (1 << COUNT_BITS) - copies);
        let whole_range = if has_whole { whole_range } else { none };
        let rest_range = if has_rest {
            Range::new(1, copies - 1)
        } else {
            none
        };
        let zero = multiple(form, SPLIT, 0);
        let (whole, rest) = if !has_whole {
            (zero, count.clone())
        } else if is_prologue {
            let rest = Length {
                value: multiple(form, SPLIT, 1),
                range: rest_range,
            };
            let rest = rest.value(form);
            (count.sub(&mut form.exprs, &rest), rest)
        } else {
            let whole = multiple(form, SPLIT, copies);
            (whole.clone(), count.sub(&mut form.exprs, &whole))
        };
        let length = |value, range| Length { value, range };
        Case {
            copies,
            count: length(count.clone(), whole_range.add(rest_range)),
            whole: length(whole, whole_range),
            rest: length(rest, rest_range),
            specialised: FxHashMap::default(),
        }
    }

    /// The signed values of `a`, if it is a constant away from one of the lengths or its negation.
    pub fn range(&self, form: &mut Form, a: &Affine) -> Option<Range> {
        let ty = form.exprs.ty(a.base);
        let ways = [&self.count, &self.whole, &self.rest].map(|length| [(length, 1), (length, -1)]);
        let mut ways = [(&self.count, 0)].into_iter().chain(ways.concat());
        ways.find_map(|(length, sign)| {
            let length_here = cut(form, &length.value, ty).scale(&mut form.exprs, sign);
            let distance = a.distance(&form.exprs, &length_here)?;
            let signed = length.range.mul(Range::new(sign, sign));
            Some(signed.add(Range::new(distance, distance))).filter(|r| r.within(Range::of(ty)))
        })
    }

    /// `x & mask`, if that is the count rounded down, or tells its remainder.
    fn mask(&self, form: &mut Form, x: Node, mask: i64) -> Option<Node> {
        let (ty, low) = (form.ty(x), self.copies - 1);
        let (x, count) = (form.affine(x)?, cut(form, &self.count.value, ty));
        let value = if mask == low {
            let (sign, skew) = [1, -1].into_iter().find_map(|sign| {
                let count = count.scale(&mut form.exprs, sign);
                let difference = x.sub(&mut form.exprs, &count);
                let (moving, skew) = form.exprs.split_constant(difference.base);
                let mut parts = difference.strides.iter().map(|s| s.1).chain([moving]);
                let vanishes = |e| form.exprs.trailing_zeros(e) >= low.count_ones();
                parts.all(vanishes).then_some((sign, skew & low))
            })?;
            let rest = self.rest.value(form);
            match form
                .exprs
                .as_const(rest.base)
                .filter(|_| rest.is_invariant())
            {
                Some(rest) => return Some(form.int(ty, (sign * rest + skew) & low)),
                None => (sign == 1 && skew == 0).then_some(rest)?,
            }
        } else {
            // `x` may be a little more than the count, and then needs one more bit.
            let more = x.distance(&form.exprs, &count)?;
            let kept = (1 << (COUNT_BITS + u32::from(more != 0))) - 1;
            let is_whole = (0..1 << COUNT_BITS).contains(&more) && more & low == 0;
            (is_whole && mask & kept == kept - low).then_some(())?;
            self.whole.value(form).offset(&mut form.exprs, more)
        };
        let value = cut(form, &value, ty);
        Some(form.node(value))
    }

    /// The outcome of a comparison, if the case settles it.
    fn decide(&self, form: &mut Form, comparison: Node) -> Option<Node> {
        use cranelift_codegen::ir::condcodes::IntCC::{Equal, NotEqual};
        let (cc, a, b) = form.comparison(comparison)?;
        let (ty, a, b) = (form.ty(a), form.affine(a)?, form.affine(b)?);
        let ranges = if matches!(cc, Equal | NotEqual) {
            let difference = a.sub(&mut form.exprs, &b);
            [self.range(form, &difference)?, Range::new(0, 0)]
        } else {
            [self.range(form, &a)?, self.range(form, &b)?]
        };
        let [a, b] = ranges.map(|range| {
            if range.lo == range.hi {
                return form.int(ty, range.lo as i64);
            }
            let any = form.result(ty, 0);
            form.narrow(any, range);
            any
        });
        let outcome = form.compare(cc, a, b);
        form.as_const(outcome).map(|_| outcome)
    }
}

impl Case {
    /// What `node` equals in this case. Its operands have been through here, unless it is invariant.
    pub fn specialise(&mut self, walk: &mut Walk, node: Node) -> Node {
        self.within(walk, node, LOOK_BACK)
    }

    fn within(&mut self, walk: &mut Walk, node: Node, depth: u32) -> Node {
        let Some(depth) = depth.checked_sub(1) else {
            return node;
        };
        if let Some(&known) = self.specialised.get(&node) {
            return known;
        }
        let nest = &mut *walk.nest;
        let special = match nest.form.def(node).clone() {
            Def::Outer(_) => nest
                .inputs
                .reveal(walk.cx, &mut nest.form, node)
                .and_then(|op| Some(self.within(walk, op, depth)).filter(|&special| special != op)),
            Def::Affine(a) => self.expr(walk, a.base, depth).map(|base| {
                let form = &mut walk.nest.form;
                let zero = form.exprs.constant(form.ty(node), 0);
                let moving = form.node(a.with_base(zero));
                form.binary(Opcode::Iadd, base, moving)
            }),
            Def::Op(mut op) => {
                let mut rebuilt = node;
                if nest.form.varies(node) == 0 {
                    op.args
                        .iter_mut()
                        .for_each(|arg| *arg = self.within(walk, *arg, depth));
                    rebuilt = walk.nest.form.op(op, walk.nest.form.ty(node));
                }
                let form = &mut walk.nest.form;
                let settled = match form.args_of(rebuilt, Opcode::Band) {
                    Some([x, mask]) => form.as_const(mask).and_then(|m| self.mask(form, x, m)),
                    None => self.decide(form, rebuilt),
                };
                settled.or(Some(rebuilt))
            }
            _ => None,
        };
        let special = special.unwrap_or(node);
        self.specialised.insert(node, special);
        special
    }

    /// The node for the invariant `e`, if this case changes one of its symbols.
    fn expr(&mut self, walk: &mut Walk, e: Expr, depth: u32) -> Option<Node> {
        let form = &walk.nest.form;
        let (ty, mut symbols) = (form.exprs.ty(e), Vec::new());
        form.each_symbol(e, &mut |_, node| symbols.push(node));
        symbols
            .into_iter()
            .find(|&node| self.within(walk, node, depth) != node)?;
        let form = &mut walk.nest.form;
        let terms = Vec::from_iter(
            form.exprs
                .terms(e)
                .map(|(c, m)| (c, Vec::from_iter(form.atoms(m)))),
        );
        let mut sum = form.int(ty, form.exprs.constant_term(e));
        for (coefficient, atoms) in terms {
            let mut term = walk.nest.form.int(ty, coefficient);
            for atom in atoms {
                let form = &walk.nest.form;
                let factor = match (form.symbol_node(atom), form.exprs.kind(atom)) {
                    (Some(node), _) => Some(self.within(walk, node, depth)),
                    (_, kind @ (Kind::Zext(inner) | Kind::Sext(inner) | Kind::Trunc(inner))) => {
                        let signed = matches!(kind, Kind::Sext(_));
                        self.expr(walk, inner, depth)
                            .map(|node| walk.nest.form.resize(node, ty, signed))
                    }
                    _ => None,
                };
                let form = &mut walk.nest.form;
                let factor = factor.unwrap_or_else(|| form.invariant(atom));
                term = form.binary(Opcode::Imul, factor, term);
            }
            sum = walk.nest.form.binary(Opcode::Iadd, sum, term);
        }
        Some(sum)
    }
}
