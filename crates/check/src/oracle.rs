//! Judges the pass's output on one input, by running it and the original on the model.
//!
//! The rules that the output has to keep also decide whether the input is allowed. Where every flag
//! is true, Cranelift's merges change nothing that the model can see, with a few exceptions. Those
//! inputs run on both functions again, as Cranelift's mid-end leaves them.

use crate::compare::{self, Namer, Observed};
use crate::fault::Kind;
use crate::model::{Program, Role, Run, Start, Stop};
use crate::watched::{Log, Marks};
use clif_loopopt::Embedder;
use clif_loopopt_exec::catch_panic;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;
use std::cell::OnceCell;
use std::ops::Range;

/// A function before and after the pass.
pub struct Oracle<'a> {
    original: Version<'a>,
    /// There is none if the pass changed nothing.
    output: Option<Version<'a>>,
    /// Whether each access of the original outside its context has a Spectre guard.
    is_guarded: bool,
    /// An input on which the original runs more instructions than this is discarded.
    limit: usize,
}

struct Version<'a> {
    program: &'a Program,
    embedder: &'a dyn Embedder,
    marks: Marks,
    /// There is none if Cranelift panics, which compiling the function then reports.
    merged: OnceCell<Option<Program>>,
}

/// One input.
pub struct Case<'a> {
    pub start: Start<'a>,
    /// The parts of the model's memory that the embedder calls accessible.
    pub vouched: Vec<Range<usize>>,
    pub name: Namer<'a>,
}

/// Why an input says nothing about the pass.
#[derive(Clone, Copy, Debug)]
pub enum Discard {
    /// The original stopped so.
    Stopped(Stop),
    /// Cranelift's mid-end changes what the original does.
    Merged,
}

/// What came of an input that is allowed.
pub struct Trial {
    pub original: Run,
    /// The blocks of the output that ran.
    pub visited: SecondaryMap<Block, bool>,
    /// What is wrong. If the original has a false `aligned`, this counts only once its machine code
    /// has run right.
    pub fault: Option<(Kind, String)>,
}

impl Trial {
    pub fn is_endless(&self) -> bool {
        self.original.end == Err(Stop::Endless)
    }

    /// Whether the input is allowed only if the original's machine code runs right.
    pub fn is_provisional(&self) -> bool {
        !self.original.misaligned.is_empty()
    }
}

/// A run, and its volatile accesses and polls.
type Logged<'a> = (Run, Log<'a>);

impl<'a> Oracle<'a> {
    pub fn new(
        original: &'a Program,
        output: Option<&'a Program>,
        embedder: &'a dyn Embedder,
        is_guarded: bool,
        limit: usize,
    ) -> Oracle<'a> {
        let version = |program: &'a Program| Version {
            program,
            embedder,
            marks: Marks::new(program.func(), embedder),
            merged: OnceCell::new(),
        };
        Oracle {
            original: version(original),
            output: output.map(version),
            is_guarded,
            limit,
        }
    }

    pub fn judge(&self, case: &Case) -> Result<Trial, Discard> {
        let (version, start) = (&self.original, &case.start);
        let mut log = Log::new(&version.marks, start, None);
        let run = (version.program).run(start, Role::Original, self.limit, &mut log);
        match run.end {
            Ok(_) | Err(Stop::Trap(_) | Stop::Endless) => {}
            Err(stop) => return Err(Discard::Stopped(stop)),
        }
        let original = (run, log);

        let stock = OnceCell::new();
        let stock = || stock.get_or_init(|| self.stock(case, &original)).as_ref();
        let (mut visited, mut fault) = (SecondaryMap::new(), None);
        if version.can_change(&original.0) {
            match stock().and_then(|(_, (run, _))| difference(&original.0, run, false, case)) {
                Some((Kind::Stock, how)) => fault = Some(after_midend((Kind::Stock, how))),
                Some(_) => return Err(Discard::Merged),
                None => {}
            }
        }
        if let (Some(version), None) = (&self.output, &fault) {
            let output = version.rerun(version.program, Role::Optimised, case, &original);
            fault = self.as_written(version.program, case, &original, &output);
            if fault.is_none()
                && (version.can_change(&output.0) || !original.1.is_empty())
                && let Some(((role, stock), program)) = stock().zip(version.merged())
            {
                let merged = version.rerun(program, *role, case, &original);
                fault = (self.as_merged(case, &original.0, stock, &output.1, &merged))
                    .map(after_midend);
            }
            visited = output.0.visited;
        }
        let mut original = original.0;
        original.memory.forget_usage();
        Ok(Trial {
            original,
            visited,
            fault,
        })
    }

    /// The run of the original after the mid-end, and the role in which to judge the output there.
    ///
    /// A `can_move` load may be held back only by what the mid-end merges away, as by a second load of
    /// a pointer. The original is then right as long as Cranelift does not move that load too far,
    /// and no more can be asked of the output.
    fn stock<'b>(&'b self, case: &'b Case, original: &Logged) -> Option<(Role, Logged<'b>)> {
        let program = self.original.merged()?;
        let rerun = |role| (role, self.original.rerun(program, role, case, original));
        let strict = rerun(Role::Optimised);
        let is_false = matches!(strict.1.0.end, Err(Stop::Undefined(_)));
        Some(if is_false {
            rerun(Role::Placed)
        } else {
            strict
        })
    }

    fn as_written(
        &self,
        program: &Program,
        case: &Case,
        original: &Logged,
        output: &Logged,
    ) -> Option<(Kind, String)> {
        let ((original, original_log), (output, log)) = (original, output);
        let fault = difference(original, output, true, case);
        if fault.is_some() || original.end == Err(Stop::Endless) {
            return fault;
        }
        if output.memory.has_foreign_load
            && difference(
                original,
                &program.run_garbled(&case.start, output),
                true,
                case,
            )
            .is_some()
        {
            let how =
                "it uses a byte that it loads through one alias region and stores through another";
            return Some((Kind::Flag, how.into()));
        }
        let mut misaligned = output.misaligned.iter();
        if let Some(inst) = misaligned.find(|inst| !original.misaligned.contains(inst)) {
            let how = format!("it has an `aligned` access that is misaligned ({inst})");
            return Some((Kind::Flag, how));
        }
        let breach = match log.has_same_volatiles(original_log) {
            true => compare::breach(case, self.is_guarded, original, output),
            false => Some("its volatile accesses differ".into()),
        };
        breach.map(|how| (Kind::Forbidden, how))
    }

    /// `stock` and `merged` are the runs of the original and the output after the mid-end, and
    /// `written` is the log of the output before it.
    fn as_merged(
        &self,
        case: &Case,
        original: &Run,
        (stock, stock_log): &Logged,
        written: &Log,
        (merged, log): &Logged,
    ) -> Option<(Kind, String)> {
        if let Some((_, how)) = difference(original, stock, false, case) {
            return Some((Kind::Stock, format!("without the pass, {how}")));
        }
        let keeps_location = difference(original, stock, true, case).is_none();
        let lost = match difference(original, merged, keeps_location, case) {
            Some(difference) => return Some(difference),
            None if original.end == Err(Stop::Endless) => {
                let spins = merged.end == Err(Stop::Endless) && !log.watches_for_ever();
                (spins && stock_log.watches_for_ever()).then_some("spins without polling")
            }
            None if !log.has_volatiles_of(stock_log) => Some("has lost a volatile access"),
            None => {
                // The pass and the mid-end give the same numbers to what they add.
                let both = [self.original.program, self.original.merged()?];
                let survives = |poll| {
                    both.iter()
                        .all(|it| it.func().layout.inst_block(poll).is_some())
                };
                (!log.has_polls_of(written, survives)).then_some("has lost a poll")
            }
        };
        lost.map(|what| (Kind::Forbidden, format!("it {what}")))
    }
}

impl Version<'_> {
    fn merged(&self) -> Option<&Program> {
        let merge = || catch_panic(|| self.program.after_midend(self.embedder)).ok();
        self.merged.get_or_init(merge).as_ref()
    }

    /// Whether the mid-end can change the outcome of `run`, or the truth of its flags. It can merge
    /// loads across a store that it does not order them with, delete a store that traps, and simplify
    /// away the operand that holds a load back.
    fn can_change(&self, run: &Run) -> bool {
        run.memory.has_unordered_load
            || run.site.is_some_and(|site| site.opcode.can_store())
            || self.program.has_held_loads()
    }

    /// Runs `program`, which is this version before or after the mid-end.
    fn rerun<'a>(
        &'a self,
        program: &Program,
        role: Role,
        case: &'a Case,
        original: &Logged,
    ) -> Logged<'a> {
        let limit = match original.0.end {
            Err(Stop::Endless) => 2 * original.0.steps,
            // Vectors and unrolled copies never take this many more instructions.
            _ => 10 * original.0.steps + crate::STEP_LIMIT,
        };
        let mut log = Log::new(&self.marks, &case.start, Some(&original.1));
        let run = program.run(&case.start, role, limit, &mut log);
        (run, log)
    }
}

fn after_midend((kind, how): (Kind, String)) -> (Kind, String) {
    (kind, format!("after Cranelift's mid-end, {how}"))
}

/// How `run` ends or leaves memory otherwise than `original`.
fn difference(
    original: &Run,
    run: &Run,
    with_location: bool,
    case: &Case,
) -> Option<(Kind, String)> {
    let [expected, actual] = [original, run].map(Observed::from);
    match run.end {
        Err(Stop::Undefined(what)) if what.is_false_flag() => {
            Some((Kind::Flag, format!("it {}", actual.end)))
        }
        Err(Stop::Unknown(_) | Stop::UnknownCallee) => {
            Some((Kind::Stock, format!("it {}", actual.end)))
        }
        Err(Stop::Endless | Stop::OutOfSteps) if original.end == Err(Stop::Endless) => None,
        _ => compare::difference(original, &expected, &actual, with_location, case.name)
            .map(|how| (Kind::Differs, how)),
    }
}
