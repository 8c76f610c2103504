//! Traversals of nodes and items, and the removal of dead ones.

use super::{Access, Claim, Def, Form, Item, Loop, Node, Repeat};
use clif_scev::{Expr, Kind};
use cranelift_codegen::entity::EntityRef;
use smallvec::SmallVec;

/// A set of nodes. It takes no allocation unless the form is large.
#[derive(Clone)]
pub(crate) struct NodeSet(SmallVec<[u64; 16]>);

impl Default for NodeSet {
    fn default() -> NodeSet {
        NodeSet([0; 16].into())
    }
}

impl NodeSet {
    pub fn contains(&self, node: Node) -> bool {
        let word = self.0.get(node.index() / 64);
        word.is_some_and(|word| word >> (node.index() % 64) & 1 != 0)
    }

    /// Says whether `node` is new.
    #[inline]
    pub fn insert(&mut self, node: Node) -> bool {
        let bit = 1 << (node.index() % 64);
        let Some(word) = self.0.get_mut(node.index() / 64) else {
            self.0.resize(node.index() / 64, 0);
            self.0.push(bit);
            return true;
        };
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

impl Extend<Node> for NodeSet {
    fn extend<I: IntoIterator<Item = Node>>(&mut self, nodes: I) {
        nodes.into_iter().for_each(|node| _ = self.insert(node));
    }
}

/// Calls `f` on every item in order, each before those inside it.
pub(crate) fn each_item<'a>(items: &'a [Item], f: &mut impl FnMut(&'a Item)) {
    for item in items {
        f(item);
        item.children().iter().for_each(|child| each_item(child, f));
    }
}

/// Calls `f` on each of `items` and on what is in its arms, but not on what is in its loops.
pub(crate) fn each_own<'a>(items: &'a [Item], f: &mut impl FnMut(&'a Item)) {
    for item in items {
        f(item);
        if let Item::If { arms, .. } = item {
            arms.iter().for_each(|arm| each_own(arm, f));
        }
    }
}

/// Whether `test` holds for one of `items` or of those inside them.
pub(crate) fn any_item(items: &[Item], test: impl Fn(&Item) -> bool) -> bool {
    items.iter().any(|item| item.any(&test))
}

impl Access {
    fn each_input(&self, f: &mut impl FnMut(Node)) {
        f(self.addr);
        self.spectre
            .iter()
            .flat_map(|s| [s.index, s.bound, s.base])
            .for_each(f);
    }
}

impl Item {
    /// The lists of items directly inside this one.
    pub fn children(&self) -> &[Vec<Item>] {
        match self {
            Item::If { arms, .. } => arms,
            Item::Loop(Loop { body, .. }) | Item::Repeat(Repeat { body, .. }) => {
                std::slice::from_ref(body)
            }
            _ => &[],
        }
    }

    pub fn children_mut(&mut self) -> &mut [Vec<Item>] {
        match self {
            Item::If { arms, .. } => arms,
            Item::Loop(Loop { body, .. }) | Item::Repeat(Repeat { body, .. }) => {
                std::slice::from_mut(body)
            }
            _ => &mut [],
        }
    }

    /// Whether `test` holds for this item or one inside it.
    pub fn any(&self, test: &impl Fn(&Item) -> bool) -> bool {
        test(self) || self.children().iter().flatten().any(|item| item.any(test))
    }

    pub fn has_loop(&self) -> bool {
        self.any(&|item| matches!(item, Item::Loop(_) | Item::Repeat(_)))
    }

    /// Whether it is a branch that only chooses between values.
    pub fn is_choice(&self) -> bool {
        matches!(self, Item::If { arms, .. } if arms.iter().all(Vec::is_empty))
    }

    pub fn access(&self) -> Option<&Access> {
        match self {
            Item::Load { access, .. } | Item::Store { access, .. } => Some(access),
            _ => None,
        }
    }

    /// Whether this item itself can end the fast loop early, or be seen from outside.
    pub fn is_barrier(&self) -> bool {
        matches!(self, Item::Trap { .. } | Item::Exit { .. })
            || self.access().is_some_and(|a| !a.is_plain())
    }

    fn has_effect(&self) -> bool {
        self.any(&|item| item.is_barrier() || matches!(item, Item::Store { .. }))
    }

    /// Calls `f` on the nodes that this item defines for those after it.
    pub fn each_result(&self, f: &mut impl FnMut(Node)) {
        match self {
            &Item::Load { result, .. }
            | &Item::Trap {
                result: Some(result),
                ..
            } => f(result),
            Item::If { merges, .. } => merges.iter().for_each(|merge| f(merge.result)),
            Item::Loop(l) => l.phis.iter().for_each(|phi| f(phi.last)),
            Item::Repeat(r) => r.results.iter().copied().for_each(f),
            _ => {}
        }
    }

    /// Calls `f` on the nodes that this item itself reads.
    pub fn each_input(&self, f: &mut impl FnMut(Node)) {
        match self {
            Item::Load { access, .. } => access.each_input(f),
            Item::Store { value, access } => {
                f(*value);
                access.each_input(f);
            }
            Item::Trap { op, .. } => op.args.iter().copied().for_each(f),
            Item::Exit { cond, args, .. } => args.iter().chain([cond]).copied().for_each(f),
            Item::If { cond, merges, .. } => merges
                .iter()
                .flat_map(|m| m.values)
                .chain([*cond])
                .for_each(f),
            Item::Loop(l) => l
                .phis
                .iter()
                .flat_map(|p| [p.init, p.next])
                .chain([l.count])
                .for_each(f),
            Item::Repeat(r) => (r.phis.iter().flat_map(|p| [p.init, p.next]))
                .chain(r.params.iter().copied())
                .for_each(f),
            &Item::Assume(Claim::Test(cond, _), _) => f(cond),
            Item::Assume(..) => {}
        }
    }
}

impl Form {
    /// Calls `f` on each symbol of `e`, with its node.
    pub fn each_symbol(&self, e: Expr, f: &mut impl FnMut(Expr, Node)) {
        for (_, monomial) in self.exprs.terms(e) {
            match self.exprs.kind(monomial) {
                Kind::Symbol(node) => f(monomial, Node(node)),
                // The depth of an expression is limited.
                kind => kind.each_operand(|operand| self.each_symbol(operand, f)),
            }
        }
    }

    pub(super) fn each_operand_of(&self, def: &Def, f: &mut impl FnMut(Node)) {
        match def {
            Def::Op(op) => op.args.iter().copied().for_each(f),
            Def::Affine(a) => {
                let mut each = |e| self.each_symbol(e, &mut |_, node| f(node));
                a.strides.iter().for_each(|s| each(s.1));
                each(a.base);
            }
            _ => {}
        }
    }

    /// Adds to `seen` what `from` is computed from, as far as results, and calls `f` on each
    /// node that is new.
    pub fn reach(&self, from: Node, seen: &mut NodeSet, f: &mut impl FnMut(Node)) {
        let (mut stack, mut next) = (SmallVec::<[Node; 16]>::new(), Some(from));
        while let Some(node) = next {
            if seen.insert(node) {
                self.exprs.meter.spend(1);
                f(node);
                self.each_operand_of(self.def(node), &mut |n| stack.push(n));
            }
            next = stack.pop();
        }
    }

    /// Whether `node` is computed from `source` without an item in between.
    pub fn uses(&self, node: Node, source: Node) -> bool {
        let mut seen = NodeSet::default();
        self.reach(node, &mut seen, &mut |_| {});
        seen.contains(source)
    }

    /// The nodes that `items` and all inside them read, as far as results.
    pub fn inputs(&self, items: &[Item]) -> Vec<Node> {
        let (mut seen, mut nodes) = (NodeSet::default(), Vec::with_capacity(self.len()));
        each_item(items, &mut |item| {
            item.each_input(&mut |n| self.reach(n, &mut seen, &mut |n| nodes.push(n)))
        });
        nodes
    }

    /// Removes the loads, phis, merges, branches and loops that no effect depends on.
    pub fn sweep(&self, items: &mut Vec<Item>) {
        // Pairs of a result and a node that it needs.
        let mut needs: Vec<(Node, Node)> = Vec::with_capacity(64);
        let mut work = Vec::with_capacity(64);
        each_item(items, &mut |item| match item {
            Item::Load { result, access } if access.is_plain() => {
                access.each_input(&mut |n| needs.push((*result, n)));
            }
            Item::If { cond, merges, .. } => {
                for m in merges {
                    needs.extend([*cond, m.values[0], m.values[1]].map(|n| (m.result, n)));
                }
                work.extend(item.has_effect().then_some(*cond));
            }
            Item::Loop(l) => {
                for phi in &l.phis {
                    needs.extend([phi.init, phi.next, l.count].map(|n| (phi.node, n)));
                    needs.push((phi.last, phi.node));
                }
                work.extend(item.has_effect().then_some(l.count));
            }
            _ => item.each_input(&mut |n| work.push(n)),
        });
        needs.sort_unstable_by_key(|need| need.0);
        let mut live = NodeSet::default();
        while let Some(node) = work.pop() {
            self.reach(node, &mut live, &mut |n| {
                if *self.def(n) == Def::Result {
                    let own = &needs[needs.partition_point(|need| need.0 < n)..];
                    work.extend(own.iter().take_while(|need| need.0 == n).map(|need| need.1));
                }
            });
        }
        retain(items, &live);
    }
}

fn retain(items: &mut Vec<Item>, live: &NodeSet) {
    items.retain_mut(|item| {
        item.children_mut()
            .iter_mut()
            .for_each(|child| retain(child, live));
        match item {
            Item::Load { result, access } => !access.is_plain() || live.contains(*result),
            Item::If { arms, merges, .. } => {
                merges.retain(|m| live.contains(m.result));
                !merges.is_empty() || arms.iter().any(|arm| !arm.is_empty())
            }
            Item::Loop(l) => {
                l.phis.retain(|phi| live.contains(phi.node));
                !l.phis.is_empty() || !l.body.is_empty()
            }
            _ => true,
        }
    });
}
