//! The edges into each block, their arguments, and the block parameters that only copy a value.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockCall, Function, Inst, Value};
use cranelift_codegen::packed_option::PackedOption;
use rustc_hash::FxHashMap;

use crate::Loop;
use crate::analysis::Graph;

/// One destination of the terminator of a reachable block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Edge {
    pub from: Block,
    pub to: Block,
    pub inst: Inst,
    /// Its position among the instruction's destinations.
    pub index: u32,
    /// Whether `to` dominates `from`.
    pub is_back: bool,
    first_arg: u32,
}

pub(crate) struct Edges {
    /// Sorted by destination.
    edges: Vec<Edge>,
    ranges: SecondaryMap<Block, (u32, u32)>,
    /// None for what a `try_call` itself supplies.
    args: Vec<PackedOption<Value>>,
    pub copies: Copies,
}

pub(crate) fn destinations(func: &Function, inst: Inst) -> &[BlockCall] {
    func.dfg.insts[inst].branch_destination(&func.dfg.jump_tables, &func.dfg.exception_tables)
}

impl Edges {
    pub fn new(cx: Graph) -> Self {
        let dfg = &cx.func.dfg;
        let (mut edges, mut args) = (Vec::new(), Vec::new());
        for &from in cx.loops.all_blocks() {
            let Some(inst) = cx.func.layout.last_inst(from) else {
                continue;
            };
            for (index, call) in (0..).zip(destinations(cx.func, inst)) {
                let to = call.block(&dfg.value_lists);
                let is_back = cx.domtree.block_dominates(to, from);
                edges.push(Edge {
                    from,
                    to,
                    inst,
                    index,
                    is_back,
                    first_arg: args.len() as u32,
                });
                let values = call.args(&dfg.value_lists).map(|arg| arg.as_value());
                args.extend(
                    values.map(|value| PackedOption::from(value.map(|v| dfg.resolve_aliases(v)))),
                );
            }
        }
        edges.sort_by_key(|edge| (edge.to, edge.is_back));
        let mut ranges = SecondaryMap::new();
        let mut start = 0;
        for group in edges.chunk_by(|a, b| a.to == b.to) {
            ranges[group[0].to] = (start, start + group.len() as u32);
            start += group.len() as u32;
        }
        let mut this = Self {
            edges,
            ranges,
            args,
            copies: Copies::default(),
        };
        this.copies = Copies::find(cx, &this, cx.loops.all_blocks(), &|_| true);
        this
    }

    /// The edges into `block`, back edges last.
    pub fn entering(&self, block: Block) -> &[Edge] {
        let (start, end) = self.ranges[block];
        &self.edges[start as usize..end as usize]
    }

    /// The edges into `block` from outside its loop, and the back edges.
    pub fn entries_and_latches(&self, block: Block) -> (&[Edge], &[Edge]) {
        let edges = self.entering(block);
        edges.split_at(edges.partition_point(|edge| !edge.is_back))
    }

    /// The edge by which every path first reaches `block`, if there is one.
    pub fn sole_entry(&self, block: Block) -> Option<Edge> {
        match self.entries_and_latches(block).0 {
            &[edge] => Some(edge),
            _ => None,
        }
    }

    /// What `edge` passes to parameter `index` of its destination.
    pub fn arg(&self, edge: &Edge, index: usize) -> Option<Value> {
        self.args[edge.first_arg as usize + index].expand()
    }
}

/// Block parameters whose arguments are all one other value, or the parameter itself.
#[derive(Default)]
pub(crate) struct Copies {
    of: FxHashMap<Value, Value>,
}

impl Copies {
    /// Finds the copies among the parameters of `blocks`, which are in the order of the loop
    /// forest, counting only the edges from blocks that are `live`.
    pub fn find(cx: Graph, edges: &Edges, blocks: &[Block], live: &dyn Fn(Block) -> bool) -> Self {
        let mut copies = Self::default();
        let mut found = Vec::new();
        // A header waits for its body, which may hand its parameters round through more blocks.
        let mut open: Vec<Loop> = Vec::new();
        for next in blocks.iter().copied().map(Some).chain([None]) {
            while let Some(l) =
                open.pop_if(|l| next.is_none_or(|block| !cx.loops.contains(*l, block)))
            {
                copies.visit(cx, edges, cx.loops.header(l), live, &mut found);
            }
            if let Some(block) = next {
                match cx.loops.headed_by(block) {
                    Some(l) => open.push(l),
                    None => copies.visit(cx, edges, block, live, &mut found),
                }
            }
        }
        for param in found {
            copies.compress(param);
        }
        copies
    }

    /// The value that `value` is a copy of, or itself.
    pub fn original(&self, value: Value) -> Value {
        self.of.get(&value).copied().unwrap_or(value)
    }

    fn visit(
        &mut self,
        cx: Graph,
        edges: &Edges,
        block: Block,
        live: &dyn Fn(Block) -> bool,
        found: &mut Vec<Value>,
    ) {
        for (index, &param) in cx.func.dfg.block_params(block).iter().enumerate() {
            let incoming = edges.entering(block).iter().filter(|edge| live(edge.from));
            let args = incoming.map(|edge| edges.arg(edge, index).map(|arg| self.compress(arg)));
            if let Some(original) = unanimous(args.filter(|&arg| arg != Some(param))) {
                self.of.insert(param, original);
                found.push(param);
            }
        }
    }

    /// Follows a chain of copies to its end, and points each link there.
    fn compress(&mut self, mut value: Value) -> Value {
        let mut root = value;
        while let Some(&next) = self.of.get(&root) {
            root = next;
        }
        while value != root {
            value = self.of.insert(value, root).unwrap_or(root);
        }
        root
    }
}

/// The item that all of one or more items are.
pub(crate) fn unanimous<T: PartialEq>(mut items: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = items.next()??;
    items
        .all(|item| item.as_ref() == Some(&first))
        .then_some(first)
}
