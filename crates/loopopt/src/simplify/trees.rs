//! Which instructions would go if a value were replaced, as Cranelift will see it.
//!
//! Additions and multiplications form trees, whose inner nodes have one use. Cranelift merges
//! repeated instructions and hoists invariant ones, so neither of those is an inner node.

use crate::expand::price;
use crate::ssa::constant;
use clif_scev::LoopForest;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, InstructionData, Opcode, Value};
use cranelift_codegen::packed_option::PackedOption;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::cell::OnceCell;

/// The rest of a larger tree counts as leaves.
const MAX_NODES: usize = 32;

/// A lighter tree is a single instruction, which Cranelift has already compared with the others.
const MIN_WEIGHT: u32 = 2;

#[derive(Clone, Copy, Default)]
struct Node {
    /// An earlier value with the same instruction.
    repeats: PackedOption<Value>,
    /// The depth of the loop that it varies in.
    depth: u16,
    uses: u8,
    is_arithmetic: bool,
    is_repeated: bool,
    /// Whether its latest use is by arithmetic that varies in the same loop.
    feeds_arithmetic: bool,
}

pub(super) struct Trees {
    /// Counts the uses in the wanted blocks only.
    nodes: SecondaryMap<Value, Node>,
    /// The uses in the whole function, counted when a replacement depends on them.
    all_uses: OnceCell<SecondaryMap<Value, u8>>,
}

/// The instructions that serve only to compute one value.
pub(super) struct Tree {
    /// Their results, the root first.
    pub nodes: SmallVec<[Value; 8]>,
    /// What they read, other than constants.
    pub leaves: SmallVec<[Value; 8]>,
    pub price: u32,
    /// The price without the additions of constants and the shifts, which addresses absorb.
    weight: u32,
}

impl Trees {
    pub fn find(func: &Function, loops: &LoopForest, wanted: &dyn Fn(Block) -> bool) -> Trees {
        let dfg = &func.dfg;
        let mut nodes: SecondaryMap<Value, Node> = SecondaryMap::new();
        let mut seen = FxHashMap::default();
        for &block in loops.all_blocks().iter().filter(|&&block| wanted(block)) {
            let depth = loops.innermost(block).map_or(0, |l| loops.depth(l)) as u16;
            for &param in dfg.block_params(block) {
                nodes[param].depth = depth;
            }
            for inst in func.layout.block_insts(block) {
                let first = |v| {
                    let v = dfg.resolve_aliases(v);
                    nodes[v].repeats.expand().unwrap_or(v)
                };
                let mut node = Node {
                    depth,
                    ..Node::default()
                };
                let opcode = dfg.insts[inst].opcode();
                if opcode == Opcode::Iconst {
                    continue;
                }
                if is_movable(opcode) {
                    let (result, args) = (dfg.first_result(inst), dfg.inst_args(inst));
                    let operand = |&v: &Value| constant(dfg, v).ok_or_else(|| first(v));
                    let operands = (args.first().map(operand), args.get(1).map(operand));
                    let key = (opcode, dfg.value_type(result), operands);
                    let earlier = *seen.entry(key).or_insert(result);
                    if earlier != result {
                        nodes[result].repeats = earlier.into();
                        nodes[earlier].is_repeated = true;
                        continue;
                    }
                    let deepest = args.iter().map(|&arg| nodes[first(arg)].depth).max();
                    node.depth = deepest.unwrap_or(0).min(depth);
                    node.is_arithmetic = is_arithmetic(dfg, inst);
                }
                for &result in dfg.inst_results(inst) {
                    nodes[result] = node;
                }
                let mut count = |operand| {
                    let operand = dfg.resolve_aliases(operand);
                    let operand = nodes[operand].repeats.expand().unwrap_or(operand);
                    let used = &mut nodes[operand];
                    used.uses = used.uses.saturating_add(1);
                    used.feeds_arithmetic = node.is_arithmetic && used.depth == node.depth;
                };
                match opcode.is_branch() {
                    true => dfg.inst_values(inst).for_each(count),
                    false => dfg.inst_args(inst).iter().for_each(|&arg| count(arg)),
                }
            }
        }
        Trees {
            nodes,
            all_uses: OnceCell::new(),
        }
    }

    /// Whether `value` is the result of a tree.
    pub fn is_root(&self, value: Value) -> bool {
        self.nodes[value].is_arithmetic && !self.is_inner(value)
    }

    /// Whether `tree` is worth the analysis. Something else must be computed from two of its
    /// leaves for them to have a part in common, and a root that is repeated would stay.
    pub fn is_promising(&self, dfg: &DataFlowGraph, tree: &Tree) -> bool {
        let is_shared = |&&leaf: &&Value| {
            let node = self.nodes[leaf];
            // Induction variables are related without any instruction that says so.
            let is_carried = node.depth > 0 && dfg.value_def(leaf).inst().is_none();
            node.uses > 1 || node.is_arithmetic || node.repeats.is_some() || is_carried
        };
        tree.weight >= MIN_WEIGHT
            && !self.nodes[tree.nodes[0]].is_repeated
            && tree.leaves.iter().filter(is_shared).count() > 1
    }

    /// Whether nothing outside the wanted blocks keeps the inner nodes of `tree` alive.
    pub fn is_exclusive(&self, func: &Function, tree: &Tree) -> bool {
        let uses = self.all_uses.get_or_init(|| {
            let mut uses: SecondaryMap<Value, u8> = SecondaryMap::new();
            let insts = func
                .layout
                .blocks()
                .flat_map(|b| func.layout.block_insts(b));
            for value in insts.flat_map(|inst| func.dfg.inst_values(inst)) {
                let count = &mut uses[func.dfg.resolve_aliases(value)];
                *count = count.saturating_add(1);
            }
            uses
        });
        uses[tree.nodes[0]] > 0 && tree.nodes[1..].iter().all(|&inner| uses[inner] == 1)
    }

    fn is_inner(&self, value: Value) -> bool {
        let node = self.nodes[value];
        node.is_arithmetic && node.uses == 1 && node.feeds_arithmetic && !node.is_repeated
    }

    pub fn tree(&self, dfg: &DataFlowGraph, root: Value) -> Tree {
        let mut tree = Tree {
            nodes: smallvec![root],
            leaves: SmallVec::new(),
            price: 0,
            weight: 0,
        };
        let mut done = 0;
        while let Some(inst) = tree.nodes.get(done).and_then(|&v| dfg.value_def(v).inst()) {
            done += 1;
            let (mut opcode, mut is_light) = (dfg.insts[inst].opcode(), false);
            for &arg in dfg.inst_args(inst) {
                let arg = dfg.resolve_aliases(arg);
                match constant(dfg, arg) {
                    Some(c) if opcode == Opcode::Imul && c.is_power_of_two() => {
                        (opcode, is_light) = (Opcode::Ishl, true);
                    }
                    Some(_) => is_light = opcode != Opcode::Imul,
                    None if self.is_inner(arg) && tree.nodes.len() < MAX_NODES => {
                        tree.nodes.push(arg);
                    }
                    None => tree.leaves.push(arg),
                }
            }
            tree.price += price(opcode);
            tree.weight += if is_light { 0 } else { price(opcode) };
        }
        tree
    }
}

/// The usual pure instructions of an index, which have no immediate.
fn is_movable(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Iadd | Isub | Imul | Ineg | Ishl | Ushr | Sshr | Band | Uextend | Sextend | Ireduce
    )
}

fn is_arithmetic(dfg: &DataFlowGraph, inst: Inst) -> bool {
    let ty = dfg.value_type(dfg.first_result(inst));
    ty.is_int()
        && ty.bits() <= 64
        && match dfg.insts[inst] {
            InstructionData::Binary {
                opcode: Opcode::Ishl,
                args: [_, amount],
            } => constant(dfg, amount).is_some(),
            data => {
                use Opcode::*;
                matches!(data.opcode(), Iadd | Isub | Imul | Ineg)
            }
        }
}
