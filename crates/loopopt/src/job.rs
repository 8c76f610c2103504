//! What the stages of one run of the pass work on, and hand to each other.

use crate::budget::Budget;
use crate::safeguard::{Baseline, Emitted};
use crate::select::{self, Estimates};
use crate::ssa::{Structure, shorten_aliases};
use crate::{Config, Effort, Embedder, Remark, Stage};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::isa::TargetIsa;
use std::cell::OnceCell;
use std::rc::Rc;

/// One function with loops. A stage calls [`Job::baseline`] before it edits the function, and
/// [`Job::changed`] afterwards.
pub(crate) struct Job<'a> {
    pub func: &'a mut Function,
    pub structure: Structure,
    pub isa: &'a dyn TargetIsa,
    pub config: &'a Config,
    pub effort: Effort,
    pub budget: Budget,
    pub embedder: &'a dyn Embedder,
    pub remarks: Vec<Remark>,
    /// The headers of the loops that [`Config::max_loops`] leaves out.
    pub beyond_limit: EntitySet<Block>,
    pub show: &'a mut dyn FnMut(&str, Stage),
    pub emitted: Emitted,
    /// Whether the function differs from the input.
    pub is_changed: bool,
    baseline: OnceCell<Rc<Baseline>>,
    estimates: OnceCell<Rc<Estimates>>,
}

impl<'a> Job<'a> {
    /// `None` if `func` has no loop.
    pub fn new(
        func: &'a mut Function,
        isa: &'a dyn TargetIsa,
        config: &'a Config,
        embedder: &'a dyn Embedder,
        show: &'a mut dyn FnMut(&str, Stage),
    ) -> Option<Job<'a>> {
        let structure = select::branches_back(func).then(|| Structure::new(func))?;
        (!structure.loops.is_empty()).then_some(())?;
        shorten_aliases(&mut func.dfg);
        let effort = config.effort_at(isa.flags().opt_level());
        Some(Job {
            budget: Budget::new(func, effort),
            beyond_limit: select::beyond_limit(&structure, config.max_loops),
            func,
            structure,
            isa,
            config,
            effort,
            embedder,
            remarks: Vec::new(),
            show,
            emitted: Emitted::default(),
            is_changed: false,
            baseline: OnceCell::new(),
            estimates: OnceCell::new(),
        })
    }

    /// The verdict on each loop of the function as it stands.
    pub fn estimates(&self) -> Rc<Estimates> {
        let Job {
            func,
            structure,
            effort,
            beyond_limit,
            embedder,
            ..
        } = self;
        let select = || Estimates::new(func, structure, *effort, beyond_limit, *embedder).into();
        Rc::clone(self.estimates.get_or_init(select))
    }

    /// What Cranelift could do to the input. Most functions are never edited, and need none.
    pub fn baseline(&self) -> Rc<Baseline> {
        let find = || {
            debug_assert!(!self.is_changed, "a stage has edited without a baseline");
            Baseline::new(self.func, &self.structure, self.embedder).into()
        };
        Rc::clone(self.baseline.get_or_init(find))
    }

    /// Takes back all that the stages have done.
    pub fn restart(&mut self) {
        if let Some(baseline) = self.baseline.get() {
            *self.func = baseline.input.clone();
            self.changed("restart");
        }
        (self.remarks, self.emitted, self.is_changed) = Default::default();
    }

    /// Shows the function that `stage` has left.
    pub fn show(&mut self, stage: &str) {
        (self.show)(stage, Stage::Function(self.func));
    }

    /// Shows the function that `stage` has left, and analyses it anew.
    pub fn changed(&mut self, stage: &str) {
        self.show(stage);
        self.structure = Structure::new(self.func);
        self.estimates.take();
        self.is_changed = true;
    }
}
