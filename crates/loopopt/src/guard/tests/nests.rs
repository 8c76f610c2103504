//! Generated nests of wrapping comparisons, extensions and checked arithmetic. What the guard took
//! on has to hold on the iterations that it lets run.

use super::{interesting, pick};
use crate::form::{Affine, Form, Item, Level, Node};
use crate::guard::testing::{Run, affine, compare, counter, input, input_in, read};
use crate::guard::{Guard, MAX_COUNT};
use clif_scev::Expr;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{Opcode, Type};
use fastrand::Rng;

/// What has to be true on each iteration.
#[derive(Debug)]
enum Claim {
    Holds(IntCC, Affine, Affine),
    /// The last is negative exactly where the comparison fails.
    Margin(IntCC, Affine, Affine, Affine),
    /// The second is the first, read as signed or not.
    Extends(bool, Affine, Affine),
    NoOverflow(Opcode, bool, Affine, Affine),
    Test(Node, bool),
}

impl Claim {
    fn is_true(&self, run: &Run, ty: Type, iterations: &[i128]) -> bool {
        let at = |a| run.at(a, iterations);
        match self {
            Claim::Holds(cc, a, b) => compare(*cc, ty, at(a), at(b)),
            Claim::Margin(cc, a, b, margin) => compare(*cc, ty, at(a), at(b)) == (at(margin) >= 0),
            Claim::Extends(signed, a, wide) => read(ty, at(a), *signed) == at(wide),
            Claim::NoOverflow(opcode, signed, a, b) => {
                let (a, b) = (read(ty, at(a), *signed), read(ty, at(b), *signed));
                let exact = match opcode {
                    Opcode::Iadd => a + b,
                    Opcode::Isub => a - b,
                    _ => a.saturating_mul(b),
                };
                read(ty, exact, *signed) == exact
            }
            Claim::Test(cond, want) => (run.node(*cond) != 0) == *want,
        }
    }
}

/// Its inputs are two starts, a stride, a stride that can only be zero, an inner count and a limit.
struct Generator {
    rng: Rng,
    form: Form,
    guard: Guard,
    ty: Type,
    levels: usize,
}

impl Generator {
    fn stride(&mut self) -> Expr {
        let (rng, form, ty) = (&mut self.rng, &mut self.form, self.ty);
        let constant = match rng.u32(..16) {
            0..=2 => {
                let given = input(form, 2, ty);
                let (offset, scale) = (pick(rng, &[0, 0, 1, -1]), pick(rng, &[1, -1, 2]));
                return form.exprs.sum(ty, offset, [(scale, given)]);
            }
            3 => return input_in(form, 3, ty, 0, 0),
            4 => interesting(rng, ty.bits()),
            _ => pick(rng, &[0, 1, 1, 1, -1, -1, 2, 3, -3, -4]),
        };
        form.exprs.constant(ty, constant)
    }

    fn value(&mut self, varies: bool) -> Affine {
        let (rng, form, ty) = (&mut self.rng, &mut self.form, self.ty);
        let constant = match rng.u32(..4) {
            0 => interesting(rng, ty.bits()),
            _ => rng.i64(-3..=3),
        };
        let terms: Vec<_> = (0..pick(rng, &[0, 1, 1, 1, 2]))
            .map(|_| {
                (
                    pick(rng, &[1, 1, 1, -1, 4]),
                    input(form, rng.usize(..3), ty),
                )
            })
            .collect();
        let base = form.exprs.sum(ty, constant, terms);
        let levels = if varies { self.levels } else { 0 };
        let strides: Vec<_> = (0..levels).map(|_| self.stride()).collect();
        affine(&mut self.form, base, &strides)
    }

    fn claim(&mut self) -> Option<Claim> {
        let varies = [self.rng.u32(..6) > 0, self.rng.u32(..4) == 0];
        let [mut a, mut b] = varies.map(|varies| self.value(varies));
        let (rng, form, guard) = (&mut self.rng, &mut self.form, &mut self.guard);
        if rng.bool() {
            std::mem::swap(&mut a, &mut b);
        }
        let (cc, signed) = (pick(rng, IntCC::all()), rng.bool());
        Some(match rng.u32(..12) {
            0..=2 => {
                let margin = guard.margin(form, cc, &a, &b)?;
                guard.require(form, margin);
                Claim::Holds(cc, a, b)
            }
            3 | 4 => {
                let margin = guard.margin(form, cc, &a, &b)?;
                guard.require_exit(margin);
                Claim::Holds(cc, a, b)
            }
            5 => {
                let margin = guard.margin(form, cc, &a, &b)?;
                Claim::Margin(cc, a, b, margin)
            }
            6 | 7 => {
                // A neighbour comes first, whose extension `a` may share.
                let near = a.offset(&mut form.exprs, pick(rng, &[0, 0, 2, -3, 5000]));
                guard.widen(form, &near, signed ^ (rng.u32(..4) == 0))?;
                let wide = guard.widen(form, &a, signed)?;
                Claim::Extends(signed, a, wide)
            }
            8..=10 => {
                let opcode = pick(rng, &[Opcode::Iadd, Opcode::Isub, Opcode::Imul]);
                guard.require_no_overflow(form, opcode, signed, &a, &b)?;
                Claim::NoOverflow(opcode, signed, a, b)
            }
            _ => {
                let (a, b) = (form.invariant(a.base), form.invariant(b.base));
                let cond = form.compare(cc, a, b);
                guard.test(cond, signed);
                Claim::Test(cond, signed)
            }
        })
    }

    fn nest(mut self) -> Option<Nest> {
        let mut claims = Vec::new();
        for _ in 0..pick(&mut self.rng, &[1, 1, 2, 2, 3]) {
            let mark = self.guard.mark();
            match self.claim() {
                Some(claim) => claims.push(claim),
                None => self.guard.rollback(mark),
            }
        }
        let (rng, form, guard) = (&mut self.rng, &mut self.form, &mut self.guard);
        let (columns, limit) = (input_in(form, 4, I64, 1, 5), input_in(form, 5, I64, -2, 60));
        let inner = counter(form, columns, pick(rng, &[0, 0, 1]));
        guard.close(form, Level(1), &inner).ok()?;
        let at_most = pick(rng, &[None, None, Some(1), Some(9), Some(300)]);
        guard.solve(form, at_most).ok()?;
        let copies = pick(rng, &[1, 1, 1, 2, 3]);
        let count = guard.subdivide(form, copies);
        let limit = (rng.u32(..4) == 0).then_some(limit);
        limit.inspect(|&limit| guard.limit(form, limit));
        let most = guard.most(form);
        let weights = [form.int(I64, 1), form.invariant(columns)];
        let (fewest, step) = (pick(rng, &[1, 1, 1, 8]), pick(rng, &[1, 1, 1, 4]));
        let code = (self
            .guard
            .finish(form, pick(rng, &weights), fewest, None, step))
        .ok()?;
        Some(Nest {
            form: self.form,
            code,
            claims,
            count,
            inner,
            copies: copies.into(),
            step: step.into(),
            most: most.min(at_most.unwrap_or(MAX_COUNT) * copies).into(),
            limit,
        })
    }
}

struct Nest {
    form: Form,
    code: Vec<Item>,
    claims: Vec<Claim>,
    count: Node,
    inner: Affine,
    copies: i128,
    step: i128,
    most: i128,
    limit: Option<Expr>,
}

impl Nest {
    /// What is wrong with a run that passed. A count can be 2^54, so this tries its ends and a
    /// few iterations between them.
    fn fault(&self, run: &Run, ty: Type, rng: &mut Rng) -> Option<String> {
        let count = run.node(self.count);
        let most = self.limit.map_or(self.most, |e| self.most.min(run.expr(e)));
        if !(1..=most).contains(&count) || count % self.step != 0 {
            return Some(format!("the count is {count}"));
        }
        let mut some_below = |end| [0, end - 1, rng.i128(0..end)];
        for i in some_below(count / self.copies) {
            for j in some_below(run.at(&self.inner, &[i])) {
                let mut claims = self.claims.iter();
                if let Some(claim) = claims.find(|claim| !claim.is_true(run, ty, &[i, j])) {
                    return Some(format!("{claim:?} is false on {i}, {j} of {count}"));
                }
            }
        }
        None
    }
}

#[test]
fn what_was_required_holds_on_the_iterations_that_run() {
    let mut passes = 0;
    for seed in 0..1500 {
        let (mut rng, mut form) = (Rng::with_seed(seed), Form::default());
        let ty = pick(&mut rng, &[I8, I8, I16, I32, I32, I64, I64]);
        let generator = Generator {
            rng: rng.fork(),
            guard: Guard::new(&mut form),
            form,
            ty,
            levels: rng.usize(1..=2),
        };
        let Some(nest) = generator.nest() else {
            continue;
        };
        for _ in 0..12 {
            let [a, b, stride] = [(); 3].map(|()| interesting(&mut rng, ty.bits()));
            let inputs = [a, b, stride, 0, rng.i64(1..=5), rng.i64(-2..=60)];
            let run = Run::new(&nest.form, &nest.code, &inputs);
            if run.passed {
                passes += 1;
                let fault = nest.fault(&run, ty, &mut rng);
                assert_eq!(fault, None, "seed {seed}, {ty}, {inputs:?}");
            }
        }
    }
    assert!(passes > 3000, "{passes}");
}
