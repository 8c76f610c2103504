//! The generator of loop programs: its state, and the choice of a program's overall kind.

mod access;
mod control;
mod flags;
mod flow;
mod hazard;
mod idiom;
mod invariant;
mod movable;
mod nest;
mod pointers;
mod producer;
mod recurrence;
mod spelling;
mod statement;
mod switch;
mod tuning;
mod unrolled;
mod value;
mod volatile;

use crate::Dice;
use crate::ast::{Expr, Program, Role, Spelling, Stmt, Var};
use crate::context::{Cell, RESULTS};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};

const INTEGERS: [Type; 6] = [I8, I16, I32, I32, I32, I64];
const SCALARS: [Type; 10] = [I8, I8, I16, I32, I32, I32, I64, F32, F32, F64];

/// The most iterations of a loop that stands alone, on all but a few inputs.
pub const MOST_TRIPS: i64 = 150;

struct Generator<'a> {
    dice: &'a mut Dice,
    program: Program,
    variables: u32,
    /// The chance, in percent, of each choice that stands in an optimiser's way.
    wildness: usize,
    /// The type of most data.
    lane: Type,
    /// The type of most counters.
    counter: Type,
    /// The loops around the statement being generated, outermost first.
    levels: Vec<Level>,
    /// Variables that later expressions may read.
    readable: Vec<Var>,
    /// Statements for the start of the function.
    prologue: Vec<Stmt>,
    /// Runtime checks that begin every loop body.
    metering: Vec<Stmt>,
    /// What all of this program's arrays share, unless they are wild.
    habits: access::Habits,
    /// The nest walks down columns: neighbours in memory belong to the loop around the innermost.
    by_column: bool,
    inner: nest::Inner,
}

/// A loop whose body is being generated.
struct Level {
    /// What the body indexes with.
    index: Var,
    signed: bool,
    /// About the trip count, in the index's type.
    count: Expr,
    /// Statements to run ahead of the loop.
    before: Vec<Stmt>,
    /// Statements to run at the end of each iteration.
    after_each: Vec<Stmt>,
    /// Pointers that step through an array, in place of indexing.
    walkers: Option<Vec<(usize, Var)>>,
}

/// Which programs to generate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Family {
    /// All of the others.
    #[default]
    Mixed,
    /// Single loops that should vectorise.
    Plain,
    /// Loops with branches, exits, calls and irregular accesses.
    Irregular,
    /// Recurrences with counters at the edges of their types.
    Arithmetic,
    /// Arbitrary control flow.
    Flow,
    /// Nests of two and three loops.
    Nest,
    /// Loops that are each built around one way for a transform to go wrong.
    Hazard,
    /// Loops whose memory flags are true only as they stand.
    Flags,
    /// Loops that the pass treats apart for the sake of speed.
    Tuning,
}

/// A random program.
pub fn generate(dice: &mut Dice, family: Family) -> Program {
    let spelling = Spelling {
        wide_conditions: dice.percent(30),
        inverted: dice.percent(40),
        forwarding: dice.percent(25),
        shifts: dice.flip(),
        narrow_scaling: dice.percent(15),
        fused_accesses: dice.flip(),
        in_slots: dice.percent(12),
        slot_style: dice.below(100),
        labelled: dice.percent(3),
    };
    let mut g = Generator {
        program: Program {
            spelling,
            ..Program::default()
        },
        variables: 0,
        wildness: 0,
        lane: dice.pick(&SCALARS),
        counter: dice.pick(&[I32, I64]),
        levels: Vec::new(),
        readable: Vec::new(),
        prologue: Vec::new(),
        metering: Vec::new(),
        habits: access::Habits::default(),
        by_column: false,
        inner: nest::Inner::Any,
        dice,
    };
    let kind = match family {
        Family::Mixed => g.dice.range(0, 149),
        Family::Plain => 0,
        Family::Irregular => g.dice.range(38, 67),
        Family::Arithmetic => 68,
        Family::Flow => 77,
        Family::Nest => 80,
        Family::Hazard => 112,
        Family::Flags => 122,
        Family::Tuning => 139,
    };
    g.wildness = match kind {
        0..38 => g.dice.pick(&[0, 0, 0, 4]),
        38..80 => g.dice.pick(&[5, 15, 35]),
        80..112 => g.dice.pick(&[0, 0, 5, 20]),
        _ => 0,
    };
    g.choose_memory();
    if g.wild() && g.dice.flip() {
        g.metering = g.runtime_checks();
    }
    let body = match kind {
        0..38 => g.simple_loop(2, Generator::lanewise),
        38..60 => g.simple_loop(3, Generator::statement),
        60..64 => g.siblings(),
        64..68 => g.tiny_loop(),
        68..77 => g.arithmetic_loop(),
        77..80 => g.tangle(),
        80..112 => g.nest(),
        112..122 => g.hazard(),
        122..139 => g.fragile_flags(),
        _ => g.tuned_loop(),
    };
    g.program.body = [g.prologue, body].concat();
    g.program
}

impl Generator<'_> {
    fn wild(&mut self) -> bool {
        self.dice.percent(self.wildness)
    }

    fn var(&mut self, ty: Type) -> Var {
        self.variables += 1;
        Var {
            id: self.variables - 1,
            ty,
        }
    }

    fn param(&mut self, ty: Type, role: Role) -> Expr {
        let var = self.var(ty);
        self.program.params.push((var, role));
        var.get()
    }

    /// `value`, which depends on parameters alone, from the start of the function.
    fn computed_once(&mut self, value: Expr) -> Expr {
        let var = self.var(value.ty);
        self.prologue.push(var.set(value));
        var.get()
    }

    /// Makes `var` live at every return, if there is room.
    fn observe(&mut self, var: Var) {
        if self.program.results.len() < RESULTS && !self.program.results.contains(&var) {
            self.program.results.push(var);
        }
    }

    /// A variable that has the value `first` on entry to the innermost loop, or to an outer one.
    fn carried(&mut self, first: Expr) -> Var {
        let var = self.var(first.ty);
        let innermost = self.levels.len() - 1;
        let level = if self.dice.percent(40) {
            self.dice.below(innermost + 1)
        } else {
            innermost
        };
        self.levels[level].before.push(var.set(first));
        var
    }

    fn level(&mut self) -> &mut Level {
        self.levels
            .last_mut()
            .expect("statements are generated inside loops")
    }

    fn some(&mut self, most: usize, each: fn(&mut Self) -> Vec<Stmt>) -> Vec<Stmt> {
        (0..=self.dice.below(most))
            .flat_map(|_| each(self))
            .collect()
    }

    fn simple_loop(&mut self, statements: usize, each: fn(&mut Self) -> Vec<Stmt>) -> Vec<Stmt> {
        let body = &mut |g: &mut Self| g.some(statements, each);
        if self.wild() {
            return self.edge_loop(MOST_TRIPS, body);
        }
        let count = self.count(MOST_TRIPS);
        self.counted_loop(count, body)
    }

    /// Loops in a row over the same count.
    fn siblings(&mut self) -> Vec<Stmt> {
        let count = self.count(60);
        (0..self.dice.range(2, 3))
            .flat_map(|_| self.counted_loop(count.clone(), &mut Generator::statement))
            .collect()
    }

    /// A few iterations over a constant table, or of recurrences.
    fn tiny_loop(&mut self) -> Vec<Stmt> {
        if self.dice.percent(15) {
            let trips = Expr::constant(self.counter, self.dice.pick(&[8, 16, 32]));
            return self.counted_loop(trips, &mut |g| g.some(2, Generator::recurrence));
        }
        let trips = self.dice.range(1, 8);
        self.counted_loop(Expr::constant(self.counter, trips), &mut |g| {
            let mut body = g.weighted_sum(trips);
            if g.dice.flip() {
                body.extend(g.statement());
            }
            body
        })
    }

    /// Recurrences and little else, which an optimiser can replace by closed forms.
    fn arithmetic_loop(&mut self) -> Vec<Stmt> {
        let body = &mut |g: &mut Self| {
            let mut body = g.some(2, Generator::recurrence);
            if g.dice.percent(25) {
                let at = g.dice.below(body.len() + 1);
                body.splice(at..at, g.index_exit());
            }
            body
        };
        match self.dice.below(15) {
            0..5 => self.edge_loop(MOST_TRIPS, body),
            10 => self.converging_loop(body),
            11 => self.polynomial_loop(body),
            12 | 13 => self.triangular_sums(),
            14 => self.few_shifts(),
            5 => self.geometric_loop(body),
            6 => {
                let count = self.count(20);
                self.counted_loop(count, &mut |g| g.inner_loop(12, body))
            }
            _ => {
                let count = self.count(MOST_TRIPS);
                self.counted_loop(count, body)
            }
        }
    }

    /// A trip count of at most `most`: a parameter, a constant or a field that is loaded anew.
    fn count(&mut self, most: i64) -> Expr {
        let ty = if self.wild() {
            self.dice.pick(&INTEGERS)
        } else {
            self.counter
        };
        if self.dice.percent(10) {
            return Expr::constant(ty, self.dice.range(0, most));
        }
        let count = self.param(ty, Role::Count(most));
        if self.dice.percent(6) && self.levels.is_empty() {
            self.prologue
                .push(Stmt::Store(Expr::cell(Cell::Count), count.cast(I64, false)));
            return Expr::cell(Cell::Count).cast(ty, false);
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{lower::lower, structure::invalidity};

    /// Far more programs than the other tests can run, since this costs little.
    #[test]
    fn programs_verify() {
        let isa = clif_loopopt_exec::isa(None, &[]).unwrap();
        for (family, seeds) in [
            (Family::Mixed, 295_000..305_000),
            (Family::Irregular, 0..15_000),
            (Family::Flow, 0..5000),
            (Family::Hazard, 0..2000),
            (Family::Flags, 0..3000),
            (Family::Tuning, 0..1000),
        ] {
            for seed in seeds {
                let func = lower(&generate(&mut Dice::from_seed(seed), family), &*isa)
                    .subject
                    .func;
                assert_eq!(invalidity(&func, &*isa), None, "{family:?} {seed}\n{func}");
            }
        }
    }
}
