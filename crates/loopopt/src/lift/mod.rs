//! Lifts a nest into the form, by walking its hot paths once.
//!
//! The result means exactly what the CLIF means, with its checks, branches and loads in place. A
//! path that the form cannot hold is an exit to the original. The function is in loop-closed form,
//! so a value leaves a loop only as the argument of an exit.

mod branch;
mod inputs;
mod inst;
mod paths;
mod polynomial;

pub(crate) use inputs::Inputs;
pub(crate) use inst::{narrow_access, pure};
pub(crate) use paths::{Paths, is_supported};

use crate::Reason;
use crate::budget::charge;
use crate::context::Context;
use crate::form::{Def, Form, Item, Level, Levels, Node, Repeat, any_item};
use clif_scev::Loop;
use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;

/// The most instructions on the hot paths of one nest.
pub(crate) const MAX_INSTRUCTIONS: usize = 800;
/// The most loops in one nest.
pub(crate) const MAX_LEVELS: usize = 24;
/// The most branches and loops inside one another.
const MAX_NESTING: usize = 12;

/// A nest as the CLIF has it.
pub(crate) struct Lifted {
    pub form: Form,
    /// The root, whose phis start with the parameters of its header.
    pub root: Repeat,
    pub inputs: Inputs,
    /// For each of those parameters, what all entries pass, if they agree.
    pub entries: Vec<Option<Node>>,
    /// It has a slow path or a poll, so the original is likely to come back to its fast loops.
    pub is_interrupted: bool,
}

struct Lifter<'c, 'a> {
    cx: &'c mut Context<'a>,
    form: Form,
    inputs: Inputs,
    values: FxHashMap<Value, Node>,
    /// The levels around the instruction being lifted.
    open: Levels,
    /// The condition of the exit just before it, and the outcome that stayed.
    stayed: Option<(Node, bool)>,
    is_interrupted: bool,
    levels: u8,
    instructions: usize,
    nesting: usize,
}

/// Lifts the nest at `root`.
pub(crate) fn lift(cx: &mut Context, root: Loop) -> Result<Lifted, Reason> {
    charge(&cx.scev.exprs.meter, 0)?;
    let mut form = Form::default();
    form.exprs.meter = cx.scev.exprs.meter.clone();
    let mut inputs = Inputs::new(root);
    let entries = inputs.entries(cx, &mut form);
    let types = cx.func.dfg.block_param_types(cx.loops.header(root));
    let starts = Vec::from_iter((types.enumerate()).map(|(i, ty)| form.intern(Def::Start(i), ty)));
    let mut lifter = Lifter {
        cx,
        form,
        inputs,
        values: FxHashMap::with_capacity_and_hasher(100, Default::default()),
        open: Level::ROOT.bit(),
        stayed: None,
        is_interrupted: false,
        levels: 0,
        instructions: 0,
        nesting: 0,
    };
    let (mut repeat, _) = lifter.repeat(root, &starts)?;
    repeat.params = repeat.phis.iter().map(|phi| phi.node).collect();
    if any_item(&repeat.body, |item| matches!(item, Item::Store { .. })) {
        lifter.inputs.note_neighbours(lifter.cx, &mut lifter.form);
    }
    Ok(Lifted {
        form: lifter.form,
        root: repeat,
        inputs: lifter.inputs,
        entries,
        is_interrupted: lifter.is_interrupted,
    })
}

impl Lifter<'_, '_> {
    /// The node for `value`, which is defined before the nest or was lifted already.
    fn value(&mut self, value: Value) -> Node {
        let value = self.cx.func.dfg.resolve_aliases(value);
        match self.values.get(&value) {
            Some(&node) => node,
            None => self.inputs.node(self.cx, &mut self.form, value),
        }
    }

    /// Runs `f` one branch or loop deeper.
    fn nested<T>(&mut self, f: impl FnOnce(&mut Self) -> Result<T, Reason>) -> Result<T, Reason> {
        if self.nesting == MAX_NESTING {
            return Err(Reason::TooLarge);
        }
        self.nesting += 1;
        let result = f(self);
        (self.nesting, self.stayed) = (self.nesting - 1, None);
        result
    }
}
