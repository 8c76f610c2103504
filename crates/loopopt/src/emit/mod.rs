//! The one emitter: turns a version into CLIF blocks.
//!
//! Pure nodes are emitted where they are first needed in each scope. Cranelift's e-graph places
//! them again anyway, and takes the invariant ones out of their loops.

mod access;
mod induction;
mod loops;
mod pressure;
mod splice;
mod value;

pub(crate) use splice::splice;

use crate::expand::{Expander, Mark};
use crate::form::{Def, Form, Item, Node, Way, is_word};
use crate::plan::Version;
use crate::safeguard::Emitted;
use crate::ssa::edges;
use crate::target::Target;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, Function, InstBuilder, Type, Value};
use cranelift_codegen::packed_option::PackedOption;
use rustc_hash::FxHashMap;

/// Where a version goes when it is done, or when its guard declines.
#[derive(Clone, Copy)]
struct Sequel {
    block: Block,
    /// The argument after the header's own.
    extra: Option<Value>,
}

struct Emitter<'a> {
    pos: FuncCursor<'a>,
    form: &'a mut Form,
    target: &'a Target,
    emitted: &'a mut Emitted,
    expander: Expander,
    values: SecondaryMap<Node, PackedOption<Value>>,
    /// The nodes that have a value, in the order in which they got it.
    bound: Vec<Node>,
    /// The extension that each load can make by itself.
    extensions: FxHashMap<Node, Node>,
    /// The Spectre guards of this pass, each with its pointer.
    guards: Vec<(crate::form::Spectre, Value)>,
    open: Vec<induction::Open>,
    /// Off the hot path, where a multiplication is better than one more induction variable.
    leaving: bool,
    /// The header's parameters on entry.
    starts: &'a [Value],
    resume: Sequel,
    decline: Sequel,
    /// New blocks go before this one.
    before: Block,
    /// The first block that runs only if the guard passes.
    witness: Option<Block>,
}

/// The state of the emitter's tables at a point that dominates what follows.
#[derive(Clone, Copy)]
struct Scope {
    bound: usize,
    guards: usize,
    expander: Mark,
}

fn block_args(values: impl IntoIterator<Item = Value>) -> Vec<BlockArg> {
    values.into_iter().map(BlockArg::Value).collect()
}

/// Emits `version` from the empty block `entry` on, and gives a block that shows that it ran, and
/// the blocks of its guard.
fn emit(
    func: &mut Function,
    target: &Target,
    version: &mut Version,
    entry: Block,
    starts: &[Value],
    [resume, decline]: [Sequel; 2],
    emitted: &mut Emitted,
) -> (Block, Vec<Block>) {
    let mut emitter = Emitter {
        pos: FuncCursor::new(func).at_bottom(entry),
        extensions: access::extensions(&version.form, &version.items),
        form: &mut version.form,
        target,
        emitted,
        expander: Expander::default(),
        values: SecondaryMap::new(),
        bound: Vec::new(),
        guards: Vec::new(),
        open: Vec::new(),
        leaving: false,
        starts,
        resume,
        decline,
        before: decline.block,
        witness: None,
    };
    for &(node, value) in &version.known {
        emitter.reuse(node, value);
    }
    let (guard, body) = version.items.split_at(version.guard);
    // The guard has not tested yet what its later loads need, so none may lead a Spectre guard.
    guard.chunks(1).for_each(|item| emitter.items(item, &[]));
    let passed = emitter.current();
    let layout = &emitter.pos.func.layout;
    let next = |&block: &Block| layout.next_block(block).filter(|_| block != passed);
    let chain = std::iter::successors(Some(entry), next).collect();
    // Divisions stay where they are put, so the invariant ones go here.
    for node in emitter.form.inputs(body) {
        if emitter.form.varies(node) == 0 && matches!(emitter.form.def(node), Def::Op(_)) {
            emitter.value(node);
        }
    }
    let Some((Item::Exit { way, args, .. }, body)) = body.split_last() else {
        unreachable!("a version ends in an exit")
    };
    emitter.items(body, args);
    let (block, args) = emitter.destination(*way, args);
    emitter.pos.ins().jump(block, &args);
    (emitter.witness.unwrap_or(passed), chain)
}

impl Emitter<'_> {
    fn current(&self) -> Block {
        self.pos.current_block().expect("the cursor is in a block")
    }

    fn block(&mut self, params: impl IntoIterator<Item = Type>) -> Block {
        let block = self.pos.func.dfg.make_block();
        self.pos.func.layout.insert_block(block, self.before);
        for ty in params {
            self.pos.func.dfg.append_block_param(block, ty);
        }
        block
    }

    /// Goes on at the end of `block`, whose parameters are the `results`.
    fn enter(&mut self, block: Block, results: impl IntoIterator<Item = Node>) {
        self.pos.goto_bottom(block);
        for (i, node) in results.into_iter().enumerate() {
            self.bind(node, self.pos.func.dfg.block_params(block)[i]);
        }
    }

    fn scope(&self) -> Scope {
        Scope {
            bound: self.bound.len(),
            guards: self.guards.len(),
            expander: self.expander.mark(),
        }
    }

    /// Forgets the values emitted since `scope`.
    fn leave(&mut self, scope: Scope) {
        self.bound
            .drain(scope.bound..)
            .for_each(|node| self.values[node] = None.into());
        self.guards.truncate(scope.guards);
        self.expander.rollback(scope.expander);
    }

    fn values_of(&mut self, nodes: impl IntoIterator<Item = Node>) -> Vec<BlockArg> {
        block_args(nodes.into_iter().map(|node| self.value(node)))
    }

    /// Emits `items`, after which the nodes `last` are needed.
    fn items(&mut self, items: &[Item], last: &[Node]) {
        let mut early = self.interleaving(items, last).into_iter().peekable();
        for (i, item) in items.iter().enumerate() {
            while let Some((_, node)) = early.next_if(|&(before, _)| before == i) {
                let value = self.value(node);
                self.emitted.pinned.push(value);
            }
            match item {
                Item::Load { result, access } => self.load(*result, access, &items[i..]),
                Item::Store { value, access } => self.store(*value, access, &items[i..]),
                Item::Trap { op, result, inst } => {
                    let ty = result.map(|result| self.form.ty(result));
                    let made = self.instruction(op, ty);
                    self.locate(made, *inst);
                    self.note_sum(op, made);
                    result.iter().for_each(|&result| {
                        self.bind(result, self.pos.func.dfg.first_result(made))
                    });
                }
                Item::Exit {
                    cond,
                    when,
                    way,
                    args,
                } => self.exit(*cond, *when, *way, args),
                Item::If {
                    cond, arms, merges, ..
                } => self.branch(*cond, arms, merges),
                Item::Loop(l) => self.counted_loop(l),
                Item::Repeat(_) | Item::Assume(..) => unreachable!("the guard has replaced these"),
            }
        }
    }

    fn destination(&mut self, way: Way, args: &[Node]) -> (Block, Vec<BlockArg>) {
        let mut args = if way == Way::Decline {
            block_args(self.starts.iter().copied())
        } else {
            self.values_of(args.iter().copied())
        };
        let (Way::Edge(branch, successor) | Way::Fail(branch, successor)) = way else {
            let sequel = if way == Way::Decline {
                self.decline
            } else {
                self.resume
            };
            args.extend(sequel.extra.map(BlockArg::Value));
            return (sequel.block, args);
        };
        // The edge may lead to another loop's fast loops by now, with an argument of theirs.
        let dfg = &self.pos.func.dfg;
        let call = edges(dfg, branch)[successor];
        args.extend(call.args(&dfg.value_lists).skip(args.len()));
        (call.block(&dfg.value_lists), args)
    }

    fn exit(&mut self, cond: Node, when: bool, way: Way, args: &[Node]) {
        // The e-graph stops hoisting out of a loop once it has visited a block outside it, and it
        // visits the first successor last.
        let invertible = !when && !self.open.is_empty() && is_word(self.form.ty(cond));
        let (cond, when) = if invertible {
            (self.form.compare_imm(IntCC::Equal, cond, 0), true)
        } else {
            (cond, when)
        };
        let cond = self.value(cond);
        let here = self.current();
        let (target, args) = if way == Way::Decline {
            self.destination(way, args)
        } else {
            // A block of its own keeps the arguments out of the loop.
            let (scope, exit, was_leaving) = (
                self.scope(),
                self.block([]),
                std::mem::replace(&mut self.leaving, true),
            );
            if !self.open.is_empty() {
                self.pos.func.layout.set_cold(exit);
            }
            self.enter(exit, []);
            let (block, args) = self.destination(way, args);
            self.pos.ins().jump(block, &args);
            self.leaving = was_leaving;
            self.leave(scope);
            (exit, Vec::new())
        };
        let next = self.block([]);
        self.pos.goto_bottom(here);
        match when {
            true => self.pos.ins().brif(cond, target, &args, next, &[]),
            false => self.pos.ins().brif(cond, next, &[], target, &args),
        };
        self.enter(next, []);
    }

    fn branch(&mut self, cond: Node, arms: &[Vec<Item>; 2], merges: &[crate::form::Merge]) {
        // The e-graph cannot invert a comparison of floats, and would test its result again.
        let (cond, taken) = match self.form.comparison(cond) {
            Some((IntCC::Equal, truth, zero)) if self.form.as_const(zero) == Some(0) => {
                (self.form.condition(truth), 1)
            }
            _ => (cond, 0),
        };
        let cond = self.value(cond);
        let blocks = [self.block([]), self.block([])];
        let join = self.block(
            merges
                .iter()
                .map(|m| self.form.ty(m.result))
                .collect::<Vec<_>>(),
        );
        self.pos
            .ins()
            .brif(cond, blocks[taken], &[], blocks[1 - taken], &[]);
        for (i, arm) in arms.iter().enumerate() {
            let scope = self.scope();
            self.enter(blocks[i], []);
            let values = Vec::from_iter(merges.iter().map(|m| m.values[i]));
            self.items(arm, &values);
            let args = self.values_of(values);
            self.pos.ins().jump(join, &args);
            self.leave(scope);
        }
        self.enter(join, merges.iter().map(|m| m.result));
    }
}
