//! Generated nests: where the guard passes, what was allowed reorders no two accesses of one byte.

use super::{Event, LEVELS, collisions, jam_reorders, lag, lanes_reorder, proof, repeat, touch};
use crate::form::{Access, Affine, Form, Item, Level, Node, each_item};
use crate::guard::testing::{Run, counter, finished, input, input_in};
use crate::memory::{Memory, Proof};
use clif_scev::Expr;
use cranelift_codegen::ir::types::I64;
use fastrand::Rng;

/// The inputs after the root's count.
const FIRST: usize = 1;
const SECOND: usize = 2;
const COLUMNS: usize = 3;
const ROW: usize = 4;
const OFFSET: usize = 5;

struct Generator<'a> {
    rng: &'a mut Rng,
    form: &'a mut Form,
    element: i64,
    /// The stride that most accesses have at each depth, so that they often meet.
    strides: Vec<Expr>,
    accesses: u32,
    levels: u8,
    /// Inner counts may follow the root's iteration.
    triangular: bool,
}

impl Generator<'_> {
    fn stride(&mut self, is_outer: bool) -> Expr {
        let (rng, row) = (&mut *self.rng, input(self.form, ROW, I64));
        let sign = if rng.u32(..5) == 0 { -1 } else { 1 };
        let (constant, rows) = match rng.u32(..if is_outer { 16 } else { 10 }) {
            0 => (0, 0),
            1 => (rng.i64(1..=9), 0),
            2 | 3 => (self.element * rng.i64(2..=3), 0),
            4..=8 => (self.element, 0),
            9..=12 => (0, rng.choice([1, self.element]).unwrap()),
            _ => (rng.choice([32, 33, 40, 64]).unwrap(), 0),
        };
        self.form
            .exprs
            .sum(I64, sign * constant, [(sign * rows, row)])
    }

    fn access(&mut self, path: &[Level]) -> Item {
        let pointer = if self.rng.u32(..4) == 0 {
            SECOND
        } else {
            FIRST
        };
        let mut terms = vec![(1, input(self.form, pointer, I64))];
        let mut constant = 0;
        match self.rng.u32(..10) {
            0 => terms.push((1, input(self.form, OFFSET, I64))),
            1 | 2 => terms.push((
                self.rng.i64(-2..=2),
                self.rng.choice(&self.strides).copied().unwrap(),
            )),
            3 | 4 => constant = self.element * self.rng.i64(-4..=4),
            5 => constant = self.rng.i64(-20..=20),
            _ => {}
        }
        let mut addr = Affine::invariant(self.form.exprs.sum(I64, constant, terms));
        for (depth, &level) in path.iter().enumerate() {
            let stride = match self.rng.u32(..12) {
                0 => continue,
                1 => self.stride(true),
                _ => self.strides[depth],
            };
            addr = addr.with_stride(&mut self.form.exprs, level, stride);
        }
        let bytes = match self.rng.u32(..5) {
            0 => 1 << self.rng.u32(..4),
            _ => self.element,
        };
        self.accesses += 1;
        touch(self.form, self.accesses, self.rng.u32(..5) < 3, addr, bytes)
    }

    fn inner_count(&mut self) -> Node {
        let count = match self.rng.bool() {
            true => input_in(self.form, COLUMNS, I64, 0, 6),
            false => self.form.exprs.constant(I64, self.rng.i64(1..=4)),
        };
        let growth = i64::from(self.triangular && self.rng.u32(..3) == 0);
        let count = counter(self.form, count, growth);
        self.form.node(count)
    }

    fn nest(&mut self, count: Node, path: &mut Vec<Level>) -> Item {
        let level = Level(self.levels);
        self.levels += 1;
        path.push(level);
        let is_outer = path.len() < self.strides.len();
        let length =
            self.rng.choice([1, 1, 2, 2, 3]).unwrap() + usize::from(!is_outer && path.len() == 1);
        let inner = self.rng.usize(..length);
        let mut body = Vec::new();
        for at in 0..length {
            let is_loop = is_outer && (at == inner || self.rng.u32(..6) == 0);
            body.push(if is_loop && usize::from(self.levels) < LEVELS {
                let count = self.inner_count();
                self.nest(count, path)
            } else {
                self.access(path)
            });
        }
        path.pop();
        repeat(level, count, body)
    }
}

/// A nest, and what the guard has been asked about it.
struct Case {
    rng: Rng,
    form: Form,
    nest: Vec<Item>,
    memory: Memory,
    proof: Proof,
}

impl Case {
    fn new(seed: u64, depths: &[usize], triangular: bool) -> Case {
        let (mut rng, mut form) = (Rng::with_seed(seed), Form::default());
        let (proof, depth) = (proof(&mut form), *rng.choice(depths).unwrap());
        let mut generator = Generator {
            element: 1 << rng.u32(..4),
            rng: &mut rng,
            form: &mut form,
            strides: Vec::new(),
            accesses: 0,
            levels: 0,
            triangular,
        };
        let dense = generator.rng.usize(..depth);
        generator.strides = (0..depth).map(|at| generator.stride(at != dense)).collect();
        let nest = vec![generator.nest(proof.guard.count, &mut Vec::new())];
        let memory = Memory::new(&mut form, &[], &nest);
        Case {
            rng,
            form,
            nest,
            memory,
            proof,
        }
    }

    /// One of the outer loops or one of the innermost, with its depth.
    fn some_loop(&mut self, is_outer: bool) -> Option<(Level, usize)> {
        let mut levels = Vec::new();
        each_item(&self.nest, &mut |item| match item {
            Item::Loop(l) if l.body.iter().any(Item::has_loop) == is_outer => levels.push(l.level),
            _ => {}
        });
        let level = self.rng.choice(levels)?;
        let path = &self.memory.inside(level).next()?.path;
        Some((level, path.iter().position(|&l| l == level)?))
    }

    fn access(&self, event: &Event) -> &Access {
        &self.memory.sites[event.id as usize - 1].access
    }

    /// Panics if two events share a byte, and `is_wrong` or the guard calls them apart. Gives how
    /// often the guard passed.
    fn check(&mut self, seed: u64, is_wrong: impl Fn(&Case, &[Event; 2]) -> bool) -> usize {
        let Some(code) = finished(&mut self.form, &self.proof.guard) else {
            return 0;
        };
        let mut passes = 0;
        for _ in 0..10 {
            let rng = &mut self.rng;
            let first = rng.choice([4096, -8, i64::MAX - 8]).unwrap();
            let [apart, offset] = [(); 2].map(|()| rng.i64(-40..=40) * rng.i64(1..=3));
            let row = rng.i64(-2..=8) * rng.i64(1..=4) + rng.i64(0..=1);
            let (trips, columns) = (rng.i64(2..=5), rng.i64(0..=6));
            let inputs = [
                trips,
                first,
                first.wrapping_add(apart),
                columns,
                row,
                offset,
            ];
            let run = Run::new(&self.form, &code, &inputs);
            if !run.passed {
                continue;
            }
            passes += 1;
            for pair in collisions(&self.form, &run, &self.nest) {
                let [a, b] = pair.each_ref().map(|event| self.access(event));
                let is_wrong = self.proof.apart.contains(a, b) || is_wrong(self, &pair);
                assert!(!is_wrong, "seed {seed}, {inputs:?}: {pair:?}");
            }
        }
        passes
    }
}

#[test]
fn accesses_that_were_separated_never_meet() {
    let mut passes = 0;
    for seed in 0..1000 {
        let mut case = Case::new(seed, &[1, 1, 1, 2, 2, 3], true);
        let sites = &case.memory.sites;
        let [a, b] = [(); 2].map(|()| case.rng.choice(sites).unwrap());
        let (ids, stores) = ([a.access.id, b.access.id], a.store || b.store);
        let outcome = case.memory.separate(&mut case.form, &mut case.proof, a, b);
        if outcome.is_ok() && stores {
            passes += case.check(seed, |_, [a, b]| [a.id, b.id] == ids || [b.id, a.id] == ids);
        }
    }
    assert!(passes > 500, "{passes}");
}

#[test]
fn lanes_that_were_allowed_keep_the_order_of_each_byte() {
    let mut passes = 0;
    for seed in 0..1000 {
        let mut case = Case::new(seed, &[1, 1, 1, 2], true);
        let (level, depth) = case.some_loop(false).unwrap();
        let lanes = 2 << case.rng.u32(..2);
        let (form, proof) = (&mut case.form, &mut case.proof);
        if case
            .memory
            .allow_lanes(form, proof, level, lanes, 0)
            .is_ok()
        {
            passes += case.check(seed, |case, pair| {
                let [a, b] = pair.each_ref().map(|event| case.access(event));
                let is_near = lag(pair, level, depth).is_some_and(|lag| lag < lanes.into());
                let is_deferred = pair[0].store && case.proof.apart.may_pass(a, b);
                lanes_reorder(pair, level, depth, lanes) || is_near && is_deferred
            });
        }
    }
    assert!(passes > 1000, "{passes}");
}

#[test]
fn jams_that_were_allowed_keep_the_order_of_each_byte() {
    let mut passes = 0;
    for seed in 0..1500 {
        let mut case = Case::new(seed, &[2, 2, 2, 3], false);
        let Some((level, depth)) = case.some_loop(true) else {
            continue;
        };
        let (in_order, width) = (case.rng.bool(), case.rng.choice([2, 4, i64::MAX]).unwrap());
        let (form, proof) = (&mut case.form, &mut case.proof);
        let copies = match width {
            // An interchange jams all iterations.
            i64::MAX => case.memory.count(level).unwrap().clone(),
            _ => Affine::invariant(form.exprs.constant(I64, width)),
        };
        let outcome = case.memory.allow_jam(form, proof, level, &copies, in_order);
        if outcome.is_ok() {
            passes += case.check(seed, |case, pair| {
                let is_serial = |e: &Event| e.store && case.proof.apart.serial.contains(&e.id);
                let (low, high) = (pair[0].id.min(pair[1].id), pair[0].id.max(pair[1].id));
                let in_order = in_order || pair.iter().all(is_serial) && high - low == 1;
                jam_reorders(pair, level, depth, width.into(), in_order)
            });
        }
    }
    assert!(passes > 1000, "{passes}");
}
