//! Carrying out plans in a copy of the function, which is made when the first one needs it.

use super::body::{Body, Use};
use super::plan::{Fate, Plan};
use crate::budget::Budget;
use crate::ssa::{Entries, clean, constant, edges, edges_mut, exception_contexts, unshare_tables};
use clif_scev::{ExitKind, Expr, Exprs, Loop, LoopForest};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstBuilder, InstructionData, Opcode, TrapCode,
    Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct Output<'f> {
    original: &'f Function,
    cfg: &'f ControlFlowGraph,
    loops: &'f LoopForest,
    budget: &'f Budget,
    /// What this round may add, which leaves as much for later ones.
    share: Option<usize>,
    entries: Entries,
    copy: Option<Function>,
    /// The jumps that go round deleted loops, by target, each with the block it stands in for.
    bypasses: FxHashMap<Block, Vec<(Block, Inst)>>,
    counters: FxHashMap<(Loop, Type), Value>,
    /// The closed forms that are constants.
    constants: EntitySet<Value>,
}

impl<'f> Output<'f> {
    pub fn new(
        original: &'f Function,
        cfg: &'f ControlFlowGraph,
        loops: &'f LoopForest,
        budget: &'f Budget,
    ) -> Self {
        Output {
            original,
            cfg,
            loops,
            budget,
            share: None,
            entries: Entries::default(),
            copy: None,
            bypasses: FxHashMap::default(),
            counters: FxHashMap::default(),
            constants: EntitySet::new(),
        }
    }

    /// How many more instructions may be made, if any.
    pub fn room(&mut self) -> Option<usize> {
        let half = || self.budget.room(self.original) / 2;
        let all = self.copy.as_ref().unwrap_or(self.original).dfg.num_insts();
        (self.share.get_or_insert_with(half)).checked_sub(all - self.original.dfg.num_insts())
    }

    pub fn finish(self) -> Option<Function> {
        let mut func = self.copy?;
        if !self.constants.is_empty() {
            fold_constants(&mut func, self.loops.all_blocks(), self.constants);
        }
        clean(&mut func);
        Some(func)
    }

    fn func(&mut self) -> &mut Function {
        self.copy.get_or_insert_with(|| {
            let mut copy = self.original.clone();
            unshare_tables(&mut copy);
            copy
        })
    }

    /// The branches that may lead to the header of `l`, each with whether it is in `l`.
    fn branches_to(&self, l: Loop) -> Vec<(Inst, bool)> {
        let header = self.loops.header(l);
        let old = self.cfg.pred_iter(header).map(|p| (p.block, p.inst));
        let new = self.bypasses.get(&header).into_iter().flatten().copied();
        let branches = old.chain(new);
        (branches.map(|(block, inst)| (inst, self.loops.contains(l, block)))).collect()
    }

    /// A new induction variable of `l` that counts its iterations.
    pub fn counter(&mut self, l: Loop, ty: Type) -> Value {
        if let Some(&counter) = self.counters.get(&(l, ty)) {
            return counter;
        }
        let (header, branches) = (self.loops.header(l), self.branches_to(l));
        let entries = std::mem::take(&mut self.entries);
        let func = self.func();
        let counter = func.dfg.append_block_param(header, ty);
        let mut pos = FuncCursor::new(func).at_first_insertion_point(header);
        let one = pos.ins().iconst(ty, 1);
        let next = pos.ins().iadd(counter, one);
        for (inst, is_latch) in branches {
            pos.goto_inst(inst);
            let argument = if is_latch {
                next
            } else {
                pos.ins().iconst(ty, 0)
            };
            entries.edit(&mut pos.func.dfg, inst, header, |edge, pool| {
                edge.append_argument(argument, pool);
            });
        }
        self.entries = entries;
        self.counters.insert((l, ty), counter);
        counter
    }

    /// Returns the block that holds the closed forms.
    pub fn apply(
        &mut self,
        body: &Body,
        plan: &Plan,
        expand: &mut dyn FnMut(&mut FuncCursor, Expr) -> Value,
    ) -> Block {
        let preheader = self.add_preheader(body.l);
        let (mut constants, budget) = (std::mem::take(&mut self.constants), self.budget);
        let func = self.func();
        let mut target = body.header();
        let starts = func.dfg.block_params(preheader).iter();
        let mut args: Vec<BlockArg> = starts.map(|&start| start.into()).collect();
        let mut pos = FuncCursor::new(func).at_bottom(preheader);
        let mut replacements: FxHashMap<Inst, FxHashMap<_, _>> = FxHashMap::default();
        for &(
            Use {
                value, inst, edge, ..
            },
            form,
        ) in &plan.uses
        {
            let new = expand(&mut pos, form);
            constants.extend(constant(&pos.func.dfg, new).map(|_| new));
            replacements
                .entry(inst)
                .or_default()
                .insert((edge, value), new);
        }
        for (inst, replacements) in replacements {
            let dfg = &pos.func.dfg;
            (budget.meter).spend(edges(dfg, inst).len() + dfg.inst_values(inst).count());
            replace_uses(pos.func, inst, &replacements);
        }

        match &plan.fate {
            Fate::Stays => {}
            Fate::Bypassed(exit) => {
                if let ExitKind::Branch { index, .. } = exit.kind {
                    let (dfg, pool) = (&pos.func.dfg, &pos.func.dfg.value_lists);
                    let edge = edges(dfg, exit.inst)[index as usize];
                    (target, args) = (edge.block(pool), edge.args(pool).collect());
                }
            }
            Fate::Forwarded { state, last_path } => {
                for &(index, form) in state {
                    args[index] = expand(&mut pos, form).into();
                }
                if let Some(path) = last_path {
                    keep_to_path(pos.func, body, path);
                }
            }
        }
        let jump = pos.ins().jump(target, &args);
        if let Fate::Bypassed(exit) = plan.fate {
            self.bypasses
                .entry(target)
                .or_default()
                .push((exit.block, jump));
        }
        self.constants = constants;
        preheader
    }

    /// An empty block with the header's parameters, which takes over the edges that enter `l`.
    fn add_preheader(&mut self, l: Loop) -> Block {
        let (header, branches) = (self.loops.header(l), self.branches_to(l));
        let entries = std::mem::take(&mut self.entries);
        let func = self.func();
        let preheader = func.dfg.make_block();
        func.layout.insert_block(preheader, header);
        if func.layout.is_cold(header) {
            func.layout.set_cold(preheader);
        }
        for ty in func.dfg.block_param_types(header).collect::<Vec<_>>() {
            func.dfg.append_block_param(preheader, ty);
        }
        for (inst, _) in branches.into_iter().filter(|(_, is_latch)| !is_latch) {
            entries.edit(&mut func.dfg, inst, header, |edge, pool| {
                edge.set_block(preheader, pool)
            });
        }
        self.entries = entries;
        preheader
    }
}

/// Replaces values in `inst`, each on one of its edges or (`None`) in its other operands.
fn replace_uses(func: &mut Function, inst: Inst, new: &FxHashMap<(Option<u32>, Value), Value>) {
    let dfg = &func.dfg;
    let operands = dfg.inst_args(inst).iter().map(|&value| (None, value));
    let arguments = (0..).zip(edges(dfg, inst)).flat_map(|(index, edge)| {
        let args = edge.args(&dfg.value_lists);
        args.filter_map(move |arg| Some((Some(index), arg.as_value()?)))
    });
    let contexts = exception_contexts(dfg, inst).map(|value| (None, value));
    let values: Vec<Value> = (operands.chain(arguments).chain(contexts))
        .map(|(edge, old)| *new.get(&(edge, dfg.resolve_aliases(old))).unwrap_or(&old))
        .collect();
    func.dfg.overwrite_inst_values(inst, values.into_iter());
}

/// Turns what is computed from `constants` and other constants into constants too.
fn fold_constants(func: &mut Function, blocks: &[Block], mut constants: EntitySet<Value>) {
    let (func, mut exprs) = (&mut func.stencil, Exprs::new());
    for inst in blocks
        .iter()
        .flat_map(|&block| func.layout.block_insts(block))
    {
        let (dfg, args) = (&func.dfg, func.dfg.inst_args(inst));
        let (&[result], true) = (
            dfg.inst_results(inst),
            args.iter().any(|&v| constants.contains(v)),
        ) else {
            continue;
        };
        let operand =
            |&v: &Value| Some(exprs.constant(dfg.value_type(v), constant(dfg, v)? as i64));
        let operands: Option<Vec<Expr>> = args.iter().map(operand).collect();
        let folded =
            operands.and_then(|o| exprs.instruction(&dfg.insts[inst], dfg.value_type(result), &o));
        if let Some(bits) = folded.and_then(|e| exprs.as_unsigned(e)) {
            let (opcode, imm) = (Opcode::Iconst, (bits as i64).into());
            func.dfg.insts[inst] = InstructionData::UnaryImm { opcode, imm };
            constants.insert(result);
        }
    }
}

/// Removes the edges that a last iteration on `path` cannot take, the back edges among them.
fn keep_to_path(func: &mut Function, body: &Body, path: &FxHashSet<Block>) {
    let mut dead_end = None;
    for &block in body
        .loops
        .blocks(body.l)
        .iter()
        .filter(|b| path.contains(b))
    {
        let Some(inst) = func.layout.last_inst(block) else {
            continue;
        };
        // An earlier plan may have redirected an exit, so the original says where edges lead.
        let (original, pool) = (edges(&body.func.dfg, inst), &body.func.dfg.value_lists);
        let is_closed = |&index: &usize| !body.can_take(path, original[index].block(pool));
        let closed: Vec<usize> = (0..original.len()).filter(is_closed).collect();
        if let (InstructionData::Brif { blocks, .. }, &[index]) =
            (func.dfg.insts[inst], &closed[..])
        {
            func.dfg.insts[inst] = InstructionData::Jump {
                opcode: Opcode::Jump,
                destination: blocks[1 - index],
            };
            continue;
        }
        for index in closed {
            // Control never gets here, but the edge has to lead somewhere.
            let dead_end = *dead_end.get_or_insert_with(|| {
                let dead_end = func.dfg.make_block();
                func.layout.insert_block_after(dead_end, block);
                let mut pos = FuncCursor::new(func).at_bottom(dead_end);
                pos.ins().trap(TrapCode::INTEGER_OVERFLOW);
                dead_end
            });
            let (edges, pool) = edges_mut(&mut func.dfg, inst);
            edges[index] = BlockCall::new(dead_end, [], pool);
        }
    }
}
