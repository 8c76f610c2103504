//! Rebuilds the items of a nest in their order, and lets a rule change them on the way.

mod item;

use super::nest::{Nest, Options, Step};
use crate::context::Context;
use crate::form::{Access, Affine, Args, Def, Item, Level, Levels, Node, Why, any_item};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::packed_option::PackedOption;
use std::mem::{replace, take};

/// What one pass does in a walk. Each default leaves things as they are.
pub(super) trait Rule: Sized {
    /// Which nodes [`Rule::node`] is asked about.
    const NODES: Nodes = Nodes::None;

    /// What stands for `node`, whose operands have been through here. It may assume things.
    fn node(&mut self, _: &mut Walk, node: Node) -> Node {
        node
    }

    /// What stands for the rebuilt condition of a branch with these arms. A constant picks one.
    fn branch(&mut self, _: &mut Walk, cond: Node, _arms: &[Vec<Item>; 2]) -> Node {
        cond
    }

    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        walk.item(self, item)
    }

    fn items(&mut self, walk: &mut Walk, items: &[Item]) -> Step {
        items.iter().try_for_each(|item| self.item(walk, item))
    }
}

impl Rule for () {}

#[derive(PartialEq, Eq)]
pub(super) enum Nodes {
    None,
    Varying,
    All,
}

/// What becomes of a level in a copy.
#[derive(Clone)]
pub(super) enum Move {
    /// The copy is this one iteration.
    At(Level, Affine),
    /// The copy has the second level instead.
    Rename(Level, Level),
}

/// A map of nodes whose latest entries can be taken back.
#[derive(Default)]
struct Scoped {
    values: SecondaryMap<Node, PackedOption<Node>>,
    trail: Vec<(Node, PackedOption<Node>)>,
}

impl Scoped {
    fn insert(&mut self, node: Node, value: Node) {
        self.trail
            .push((node, replace(&mut self.values[node], value.into())));
    }

    fn truncate(&mut self, len: usize) {
        for (node, before) in self.trail.drain(len..).rev() {
            self.values[node] = before;
        }
    }
}

/// Where a walk stands.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// The levels of the loops around it.
    pub open: Levels,
    /// Something before it can end the fast loop.
    pub is_after_barrier: bool,
    pub is_after_store: bool,
    /// What it defines gets results of its own.
    pub is_copy: bool,
}

pub(super) struct Walk<'w, 'a> {
    pub cx: &'w mut Context<'a>,
    pub nest: &'w mut Nest,
    pub options: &'w mut Options,
    pub place: Place,
    /// The branches around this point, each with its outcome.
    pub enclosing: Vec<(Node, bool)>,
    /// The list that is being built.
    pub out: Vec<Item>,
    pub changed: bool,
    /// Whether a loop is inside the root. The nest has no body while it is walked.
    pub is_nest: bool,
    /// The invariant loads on the way to this point.
    pub loaded: Vec<(Node, Access)>,
    /// What stands for results.
    bound: Scoped,
    /// What the rule has made of nodes. An entry ends with the list whose assumptions it rests on.
    built: Scoped,
    moves: Vec<Move>,
}

impl<'w, 'a> Walk<'w, 'a> {
    pub fn new(cx: &'w mut Context<'a>, nest: &'w mut Nest, options: &'w mut Options) -> Self {
        let (place, enclosing, out, changed, loaded, bound, built, moves) = Default::default();
        Walk {
            cx,
            nest,
            options,
            place,
            enclosing,
            out,
            changed,
            is_nest: false,
            loaded,
            bound,
            built,
            moves,
        }
    }

    /// Applies `rule` to the nest if `test` holds of some item, and says whether that changed it.
    pub fn run_if(
        &mut self,
        rule: &mut impl Rule,
        test: impl Fn(&Nest, &Item) -> bool,
    ) -> Step<bool> {
        if !any_item(&self.nest.body, |item| test(self.nest, item)) {
            return Ok(false);
        }
        (self.place, self.changed) = Default::default();
        self.is_nest = self.nest.is_nest();
        let body = take(&mut self.nest.body);
        self.nest.body = self.list(|walk| rule.items(walk, &body))?.0;
        Ok(self.changed)
    }

    pub fn run(&mut self, rule: &mut impl Rule) -> Step<bool> {
        self.run_if(rule, |_, _| true)
    }

    /// Runs `f`, and then forgets what it has bound and built.
    pub fn scoped<T>(&mut self, f: impl FnOnce(&mut Self) -> T) -> T {
        let lens = (self.bound.trail.len(), self.built.trail.len());
        let result = f(self);
        self.bound.truncate(lens.0);
        self.built.truncate(lens.1);
        result
    }

    /// The items that `f` adds in a scope of its own, and what it gives.
    pub fn list<T>(&mut self, f: impl FnOnce(&mut Self) -> Step<T>) -> Step<(Vec<Item>, T)> {
        let outside = replace(&mut self.out, Vec::with_capacity(8));
        let loaded = self.loaded.len();
        let result = self.scoped(f);
        self.loaded.truncate(loaded);
        let items = replace(&mut self.out, outside);
        Ok((items, result?))
    }

    /// Like [`Walk::list`], for a rule other than that of the walk so far.
    pub fn apart<T>(&mut self, f: impl FnOnce(&mut Self) -> Step<T>) -> Step<(Vec<Item>, T)> {
        let (built, place) = (take(&mut self.built), self.place);
        let result = self.list(f);
        (self.built, self.place) = (built, place);
        result
    }

    /// Runs `f`, which copies items, in a scope of its own.
    pub fn copying<T>(&mut self, how: Move, f: impl FnOnce(&mut Self) -> T) -> T {
        let was_copy = replace(&mut self.place.is_copy, true);
        self.moves.push(how);
        let result = self.scoped(f);
        self.moves.pop();
        self.place.is_copy = was_copy;
        result
    }

    pub fn bind(&mut self, result: Node, value: Node) {
        self.bound.insert(result, value);
    }

    pub fn push(&mut self, item: Item) {
        match item {
            Item::Load { result, access } if self.nest.form.is_hoisted(&item) => {
                self.loaded.push((result, access))
            }
            _ => self.place.is_after_barrier |= item.is_barrier(),
        }
        self.place.is_after_store |= matches!(item, Item::Store { .. });
        self.out.push(item);
    }

    /// Turns what has just been asked of the guard into assumptions at this point.
    pub fn assume(&mut self, why: Why) {
        let before = self.out.len();
        self.out.extend(self.nest.proof.guard.take_assumptions(why));
        self.changed |= self.out.len() > before;
    }

    /// How many loops are around this point.
    pub fn depth(&self) -> u32 {
        self.place.open.count_ones()
    }

    /// Whether the original gets here on its first iteration, if the assumptions so far hold.
    pub fn is_certain(&self) -> bool {
        !self.place.is_after_barrier && self.enclosing.is_empty()
    }

    /// Whether a branch around this point has shown that `count` is not zero.
    pub fn is_known_nonzero(&mut self, count: &Affine) -> bool {
        let form = &mut self.nest.form;
        self.enclosing.iter().any(|&(cond, outcome)| {
            let Some((cc, a, b)) = form.affine_comparison(cond, outcome) else {
                return false;
            };
            let x = &mut form.exprs;
            let ty = x.ty(a.base);
            let count = count.map(x, |x, e| x.trunc(e, ty));
            cc != IntCC::Equal
                && cc.without_equal() == cc
                && (a.sub(x, &b) == count || b.sub(x, &a) == count)
        })
    }

    /// A new result of the type of `like`, which varies with the loops around this point.
    pub fn result(&mut self, like: Node) -> Node {
        let form = &mut self.nest.form;
        form.result(form.ty(like), self.place.open | Level::ROOT.bit())
    }

    /// The result that the item being rebuilt defines in place of `result`.
    fn define(&mut self, result: Node) -> Node {
        if !self.place.is_copy {
            return result;
        }
        let own = self.result(result);
        self.bind(result, own);
        own
    }

    pub fn node<R: Rule>(&mut self, rule: &mut R, node: Node) -> Node {
        let is_invariant = self.nest.form.varies(node) == 0;
        let is_idle =
            R::NODES == Nodes::None && self.bound.trail.is_empty() && self.moves.is_empty();
        if is_idle || is_invariant && R::NODES != Nodes::All {
            return node;
        } else if let Some(known) = self.built.values[node].expand() {
            return known;
        }
        self.nest.form.exprs.meter.spend(1);
        let rebuilt = match self.nest.form.def(node) {
            _ if is_invariant => node,
            Def::Result => match self.bound.values[node].expand() {
                Some(value) => value,
                None => return node,
            },
            Def::Op(op) => {
                let mut op = op.clone();
                let args = self.nodes::<Args>(rule, op.args.iter().copied());
                match replace(&mut op.args, args) == op.args {
                    true => node,
                    false => self.nest.form.op(op, self.nest.form.ty(node)),
                }
            }
            Def::Affine(a) if !self.moves.is_empty() => {
                let (a, form) = (a.clone(), &mut self.nest.form);
                let moved = self.moves.iter().fold(a, |a, how| match *how {
                    Move::At(level, ref t) => a.at(&mut form.exprs, level, t),
                    Move::Rename(old, new) => a.renumbered(&vec![(old, Some(new))]),
                });
                form.node(moved)
            }
            _ => node,
        };
        let new = rule.node(self, rebuilt);
        self.changed |= new != rebuilt;
        self.built.insert(node, new);
        new
    }

    pub fn nodes<T: FromIterator<Node>>(
        &mut self,
        rule: &mut impl Rule,
        nodes: impl Iterator<Item = Node>,
    ) -> T {
        nodes.map(|node| self.node(rule, node)).collect()
    }

    pub fn access(&mut self, rule: &mut impl Rule, access: &Access) -> Access {
        access.map(|node| self.node(rule, node))
    }
}
