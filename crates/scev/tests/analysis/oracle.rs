//! Runs a function and checks every prediction of the analysis against what really happens.

use std::collections::HashMap;

use clif_scev::{BinOp, Count, Exit, ExitKind, Expr, Leaf, Loop, NoCount, Scev, Scope};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use fastrand::Rng;

use crate::reference::{Int, execute};
use crate::support::{analyze, interesting};

/// How often each kind of prediction was put to the test.
#[derive(Debug, Default)]
pub struct Tested {
    pub recurrences: usize,
    pub counts: usize,
    pub assumed_counts: usize,
    pub exit_values: usize,
    pub no_wraps: usize,
}

/// Checks `runs` runs on random arguments, each cut off after `fuel` blocks.
pub fn check(func: &Function, rng: &mut Rng, runs: usize, fuel: usize, tested: &mut Tested) {
    let params = &func.signature.params;
    check_on(
        func,
        (0..runs).map(|_| {
            params
                .iter()
                .map(|param| interesting(rng, param.value_type).bits())
                .collect()
        }),
        fuel,
        tested,
    );
}

pub fn check_on(
    func: &Function,
    inputs: impl IntoIterator<Item = Vec<i64>>,
    fuel: usize,
    tested: &mut Tested,
) {
    analyze(func, |scev| {
        let predictions = Predictions::new(scev);
        predictions.check_no_new_trap(scev);
        for args in inputs {
            let iterations = vec![None; scev.loops().loops().len()];
            Run {
                scev,
                predictions: &predictions,
                tested,
                args: &args,
                values: SecondaryMap::new(),
                iterations,
            }
            .run(fuel);
        }
    });
}

/// What is claimed of a value at one place.
#[derive(Clone)]
struct Claim {
    value: Value,
    forms: [Expr; 3],
    signed: (i64, i64),
    unsigned: (u64, u64),
    /// (loop, signed, start, step) for each reading in which it is said not to wrap.
    no_wraps: Vec<(Loop, bool, Expr, Expr)>,
}

struct LoopClaims {
    max: Option<u64>,
    exits: Vec<(Exit, Result<Count, NoCount>)>,
    by_branch: Result<Count, NoCount>,
    by_any: Result<Count, NoCount>,
}

#[derive(Default)]
struct Predictions {
    /// Of the operands of each instruction, in the scope just before it.
    operands: SecondaryMap<Inst, Vec<Claim>>,
    loops: Vec<LoopClaims>,
    exit_values: HashMap<(Loop, Exit), Vec<(Value, Expr)>>,
    steps: HashMap<Value, Expr>,
}

impl Predictions {
    fn new(scev: &mut Scev) -> Self {
        let (func, loops, mut this) = (scev.func(), scev.loops(), Self::default());
        for &block in loops.all_blocks() {
            for inst in func.layout.block_insts(block) {
                let operands = func
                    .dfg
                    .inst_values(inst)
                    .map(|value| func.dfg.resolve_aliases(value));
                this.operands[inst] = operands
                    .map(|value| Self::claim(scev, value, block, inst))
                    .collect();
            }
        }
        for l in loops.loops() {
            let exits: Vec<_> = scev
                .exits(l)
                .into_iter()
                .map(|exit| (exit, scev.exit_count(l, exit)))
                .collect();
            let params = func.dfg.block_params(loops.header(l));
            this.steps.extend(
                params
                    .iter()
                    .filter_map(|&param| Some((param, scev.step(param, &|_| false)?))),
            );
            for &(exit, _) in &exits {
                let mut claims = Vec::new();
                for value in params
                    .iter()
                    .copied()
                    .chain(this.operands[exit.inst].iter().map(|claim| claim.value))
                {
                    claims.extend(scev.exit_value_through(l, exit, value).map(|e| (value, e)));
                    claims.extend(
                        scev.exit_value(l, value)
                            .filter(|_| exit.is_branch())
                            .map(|e| (value, e)),
                    );
                }
                this.exit_values.insert((l, exit), claims);
            }
            this.loops.push(LoopClaims {
                max: scev.max_backedges(l),
                exits,
                by_branch: scev.backedges(l),
                by_any: scev.backedges_with_traps(l),
            });
        }
        this
    }

    /// A count can only trap by a division of the program's own.
    fn check_no_new_trap(&self, scev: &Scev) {
        let func = scev.func();
        let mut insts = func
            .layout
            .blocks()
            .flat_map(|block| func.layout.block_insts(block));
        let divides = insts.any(|inst| {
            BinOp::from_opcode(func.dfg.insts[inst].opcode()).is_some_and(BinOp::is_division)
        });
        for count in self
            .loops
            .iter()
            .flat_map(|claims| &claims.exits)
            .flat_map(|exit| &exit.1)
        {
            let mut parts = count
                .assumptions
                .iter()
                .flat_map(|cond| [cond.lhs, cond.rhs])
                .chain([count.backedges]);
            assert!(
                divides || !parts.any(|e| scev.exprs.can_trap(e)),
                "{}",
                clif_scev::report(func)
            );
        }
    }

    fn claim(scev: &mut Scev, value: Value, block: Block, inst: Inst) -> Claim {
        let (scope, e) = (Scope::before(block, inst), scev.expr(value).unwrap());
        let mut no_wraps = Vec::new();
        for (l, signed) in scev.loops().loops().flat_map(|l| [(l, false), (l, true)]) {
            if scev.never_wraps(e, l, signed, &scope) {
                let operands = scev.as_recurrence(e, l).unwrap();
                no_wraps.push((l, signed, operands[0], operands[1]));
            }
        }
        let forms = [
            e,
            scev.simplify(e, &scope),
            scev.value_at(value, block).unwrap(),
        ];
        Claim {
            value,
            forms,
            signed: scev.signed_range(e, &scope),
            unsigned: scev.unsigned_range(e, &scope),
            no_wraps,
        }
    }
}

struct Run<'a, 'f> {
    scev: &'a Scev<'f>,
    predictions: &'a Predictions,
    tested: &'a mut Tested,
    args: &'a [i64],
    values: SecondaryMap<Value, Option<Int>>,
    iterations: Vec<Option<u64>>,
}

impl Run<'_, '_> {
    fn run(&mut self, fuel: usize) {
        let func = self.scev.func();
        let mut block = func.layout.entry_block().unwrap();
        for (&param, &arg) in func.dfg.block_params(block).iter().zip(self.args) {
            self.values[param] = Some(Int::new(func.dfg.value_type(param), arg));
        }
        for _ in 0..fuel {
            match self.block(block) {
                Some(next) => block = next,
                None => return,
            }
        }
    }

    /// Returns the next block, unless the function ends.
    fn block(&mut self, block: Block) -> Option<Block> {
        let (func, dfg) = (self.scev.func(), &self.scev.func().dfg);
        for inst in func.layout.block_insts(block) {
            self.predictions.operands[inst]
                .iter()
                .for_each(|claim| self.check_claim(claim, inst));
            let (data, args) = (
                &dfg.insts[inst],
                Vec::from_iter(dfg.inst_args(inst).iter().map(|&arg| self.get(arg))),
            );
            let destinations = data.branch_destination(&dfg.jump_tables, &dfg.exception_tables);
            let index = match data.opcode() {
                Opcode::Return | Opcode::Trap => return None,
                Opcode::Jump => 0,
                Opcode::Brif => usize::from(args[0].unsigned == 0),
                Opcode::BrTable => Some(args[0].unsigned as usize + 1)
                    .filter(|&case| case < destinations.len())
                    .unwrap_or(0),
                _ => {
                    let traps = self.instruction(inst, &args).is_none();
                    self.check_exits(block, inst, traps.then_some(ExitKind::Trap));
                    if traps {
                        return None;
                    }
                    continue;
                }
            };
            let target = destinations[index].block(&dfg.value_lists);
            self.check_exits(
                block,
                inst,
                Some(ExitKind::Branch {
                    index: index as u32,
                    target,
                }),
            );
            let passed = destinations[index]
                .args(&dfg.value_lists)
                .map(|arg| self.get(arg.as_value().unwrap()))
                .collect();
            self.enter(block, target, passed);
            return Some(target);
        }
        unreachable!("a block ends with a terminator")
    }

    fn instruction(&mut self, inst: Inst, args: &[Int]) -> Option<()> {
        let dfg = &self.scev.func().dfg;
        let (data, results) = (&dfg.insts[inst], dfg.inst_results(inst));
        let Some(&first) = results.first() else {
            return ((args[0].unsigned == 0) == (data.opcode() == Opcode::Trapnz)).then_some(());
        };
        let (result, overflowed) = execute(data, dfg.value_type(first), args)?;
        self.values[first] = Some(result);
        if let Some(&flag) = results.get(1) {
            self.values[flag] = Some(Int::new(dfg.value_type(flag), overflowed));
        }
        Some(())
    }

    fn enter(&mut self, from: Block, to: Block, passed: Vec<Int>) {
        let (loops, params) = (self.scev.loops(), self.scev.func().dfg.block_params(to));
        if let Some(l) = loops.headed_by(to) {
            let n = if loops.contains(l, from) {
                self.iteration(l) + 1
            } else {
                0
            };
            for (&param, new) in params.iter().zip(&passed).filter(|_| n > 0) {
                if let Some(&step) = self.predictions.steps.get(&param) {
                    self.expect_value(
                        step,
                        Int::new(new.ty, new.unsigned - self.get(param).unsigned),
                        "step",
                    );
                }
            }
            self.iterations[l.as_u32() as usize] = Some(n);
            self.expect(
                self.predictions.loops[l.as_u32() as usize]
                    .max
                    .is_none_or(|max| n <= max),
                || format!("the maximum of {to}"),
            );
        }
        params
            .iter()
            .zip(passed)
            .for_each(|(&param, value)| self.values[param] = Some(value));
    }

    fn check_claim(&mut self, claim: &Claim, inst: Inst) {
        let actual = self.get(claim.value);
        claim
            .forms
            .iter()
            .for_each(|&e| self.expect_value(e, actual, claim.value));
        self.tested.recurrences += usize::from(self.scev.exprs.has_iteration(claim.forms[2]));
        let in_range = (claim.signed.0..=claim.signed.1).contains(&actual.bits())
            && (claim.unsigned.0..=claim.unsigned.1).contains(&(actual.unsigned as u64));
        self.expect(in_range, || {
            format!(
                "{} = {actual:?} is in {:?} and {:?} at {}",
                claim.value,
                claim.signed,
                claim.unsigned,
                self.scev.func().dfg.display_inst(inst)
            )
        });
        for &(l, signed, start, step) in &claim.no_wraps {
            let [start, step] =
                [start, step].map(|e| Int::new(actual.ty, self.evaluate(e).unwrap()));
            let exact = start.read(signed) + step.signed() * i128::from(self.iteration(l));
            self.expect(exact == actual.read(signed), || {
                format!("{} does not wrap (signed: {signed})", claim.value)
            });
            self.tested.no_wraps += 1;
        }
    }

    /// `inst` has just been left in the way `taken`, or fallen through.
    fn check_exits(&mut self, block: Block, inst: Inst, taken: Option<ExitKind>) {
        let loops = self.scev.loops();
        for l in std::iter::successors(loops.innermost(block), |&l| loops.parent(l)) {
            let claims = &self.predictions.loops[l.as_u32() as usize];
            let (n, mut left) = (self.iteration(l), None);
            for (exit, count) in claims.exits.iter().filter(|(exit, _)| exit.inst == inst) {
                let is_taken = taken == Some(exit.kind);
                self.check_count(count, n, is_taken, true, exit);
                left = left.or(is_taken.then_some(*exit));
            }
            self.expect(left.is_some() || taken != Some(ExitKind::Trap), || {
                format!("{inst} is no exit")
            });
            self.check_count(
                &claims.by_branch,
                n,
                left.is_some_and(Exit::is_branch),
                false,
                &l,
            );
            self.check_count(&claims.by_any, n, left.is_some(), false, &l);
            for &(value, e) in left
                .iter()
                .flat_map(|&exit| &self.predictions.exit_values[&(l, exit)])
            {
                self.expect_value(e, self.get(value), format_args!("exit value of {value}"));
                self.tested.exit_values += 1;
            }
        }
    }

    /// `is_test` says that this is the one place where the count can take effect.
    fn check_count(
        &mut self,
        count: &Result<Count, NoCount>,
        n: u64,
        taken: bool,
        is_test: bool,
        of: &dyn std::fmt::Debug,
    ) {
        let holds = match count {
            Err(reason) => !taken || !matches!(reason, NoCount::NeverTaken | NoCount::NoExit),
            Ok(count) => {
                let leaf = |leaf| self.leaf(leaf);
                let predicted = self
                    .scev
                    .exprs
                    .evaluate_unsigned(count.backedges, &leaf)
                    .unwrap();
                if count
                    .assumptions
                    .iter()
                    .all(|&cond| self.scev.exprs.evaluate_cond(cond, &leaf).unwrap())
                {
                    self.tested.counts += usize::from(taken);
                    self.tested.assumed_counts +=
                        usize::from(taken && !count.assumptions.is_empty());
                    if taken {
                        n == predicted
                    } else {
                        n < predicted || (n == predicted && !is_test)
                    }
                } else {
                    !(taken && count.never_otherwise)
                }
            }
        };
        self.expect(holds, || {
            format!("the count of {of:?} is {count:?}, on iteration {n} (taken: {taken})")
        });
    }

    fn get(&self, value: Value) -> Int {
        self.values[self.scev.func().dfg.resolve_aliases(value)].unwrap()
    }

    fn iteration(&self, l: Loop) -> u64 {
        self.iterations[l.as_u32() as usize].unwrap()
    }

    fn leaf(&self, leaf: Leaf) -> Option<i64> {
        match leaf {
            Leaf::Value(value) => Some(self.get(value).bits()),
            Leaf::Iteration(l) => Some(self.iteration(l) as i64),
            Leaf::Symbol(_) => panic!("the analysis made up a symbol"),
        }
    }

    fn evaluate(&self, e: Expr) -> Option<i64> {
        self.scev.exprs.evaluate(e, &|leaf| self.leaf(leaf))
    }

    fn expect_value(&self, e: Expr, actual: Int, what: impl std::fmt::Display) {
        let found = self.evaluate(e);
        self.expect(found == Some(actual.bits()), || {
            format!(
                "{what} = {} = {found:?}, not {}",
                self.scev.display(e),
                actual.bits()
            )
        });
    }

    fn expect(&self, holds: bool, claim: impl Fn() -> String) {
        let func = self.scev.func();
        assert!(
            holds,
            "{func}{}wrong on {:?}, at iterations {:?}: {}",
            clif_scev::report(func),
            self.args,
            self.iterations,
            claim()
        );
    }
}
