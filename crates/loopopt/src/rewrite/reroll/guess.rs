//! Guesses which part of an unrolled body is its first copy. Nothing here has to be right.
//!
//! An address belongs to the first copy if the body also has it one, two and all further copies
//! on. A value does if all that it stands on does.

use super::equal::terms;

use super::verify::stores;
use super::{Rebuild, Rolled, multiple};
use crate::form::{Affine, Def, Form, Item, Level, Loop, Merge, Node, NodeSet, Phi, each_item};
use cranelift_codegen::ir::Opcode;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The most phis in a loop that is rerolled.
const MAX_PHIS: usize = 16;

/// What the first copy may be.
pub(super) struct Guess {
    /// For each item of the body, whether it is an effect of the first copy.
    effects: Vec<bool>,
    /// For each phi, what it may hold after the first copy; the most likely first.
    pub nexts: Vec<Vec<Node>>,
}

/// What a node stands on.
#[derive(Clone, Copy, Default)]
struct Sources {
    /// Something of a later copy.
    late: bool,
    /// One bit for each phi.
    phis: u32,
}

/// Affines that play the same part in different copies.
struct Stream {
    level: Level,
    copies: i64,
    nodes: Vec<Node>,
}

impl Stream {
    /// Whether `node` moves, and all the later copies of it are here.
    fn starts_at(&self, form: &mut Form, node: Node) -> bool {
        let Def::Affine(a) = form.def(node).clone() else {
            return false;
        };
        let Some(stride) = a
            .stride(self.level)
            .filter(|_| self.nodes.len() as i64 >= self.copies)
        else {
            return false;
        };
        let Some(step) = form.exprs.divide_exactly(stride, self.copies) else {
            return false;
        };
        let mut later = a;
        (1..self.copies).all(|_| {
            later.base = form.exprs.add(later.base, step);
            let is_later = |&n: &Node| matches!(form.def(n), Def::Affine(a) if *a == later);
            self.nodes.iter().any(is_later)
        })
    }

    fn is_late(&self, form: &mut Form, node: Node) -> bool {
        matches!(form.def(node), Def::Affine(a) if a.stride(self.level).is_some())
            && !self.starts_at(form, node)
    }
}

/// Whether two accesses of `l` are a `copies`th of their stride apart. This builds nothing.
fn may_repeat(form: &Form, l: &Loop, copies: i64) -> bool {
    let mut addresses: SmallVec<[&Affine; 16]> = SmallVec::new();
    each_item(&l.body, &mut |item| {
        if let Some(Def::Affine(a)) = item.access().map(|access| form.def(access.addr)) {
            addresses.push(a);
        }
    });
    addresses.len() as i64 >= copies
        && addresses
            .iter()
            .any(|a| match a.const_stride(&form.exprs, l.level) {
                Some(0) => false,
                Some(stride) => {
                    stride % copies == 0
                        && addresses
                            .iter()
                            .any(|b| b.distance(&form.exprs, a) == Some(stride / copies))
                }
                None => true,
            })
}

pub(super) fn guess(form: &mut Form, l: &Loop, copies: i64) -> Option<Guess> {
    may_repeat(form, l, copies).then_some(())?;
    let [mut loaded, mut stored] = [(); 2].map(|()| Stream {
        level: l.level,
        copies,
        nodes: Vec::new(),
    });
    each_item(&l.body, &mut |item| match item {
        Item::Load { access, .. } => loaded.nodes.push(access.addr),
        Item::Store { access, .. } => stored.nodes.push(access.addr),
        _ => {}
    });
    let mut repeats = |s: &Stream| s.nodes.iter().any(|&addr| s.starts_at(form, addr));
    (l.phis.len() <= MAX_PHIS && (repeats(&loaded) || repeats(&stored))).then_some(())?;
    let effects = first_effects(form, l, &stored)?;
    let sources = sources(form, l, &loaded);
    let nexts = (0..l.phis.len())
        .map(|i| nexts(form, l, i, &sources))
        .collect();
    Some(Guess { effects, nexts })
}

/// The first copy's effects, by their addresses if those tell, and else by their order.
fn first_effects(form: &mut Form, l: &Loop, stored: &Stream) -> Option<Vec<bool>> {
    let count = |flags: &[bool]| flags.iter().filter(|&&flag| flag).count();
    let mut effects: Vec<bool> = l.body.iter().map(stores).collect();
    let (all, copies) = (count(&effects), stored.copies as usize);
    (all % copies == 0).then_some(())?;
    let starts = |item: &Item| matches!(item, Item::Store { access, .. } if stored.starts_at(form, access.addr));
    let by_address: Vec<bool> = l.body.iter().map(starts).collect();
    if count(&by_address) == all / copies {
        return Some(by_address);
    }
    let later = effects.iter_mut().filter(|effect| **effect);
    later.skip(all / copies).for_each(|effect| *effect = false);
    Some(effects)
}

/// The sources of each node of `l` that varies in it, operands first.
fn sources(form: &mut Form, l: &Loop, loaded: &Stream) -> Vec<(Node, Sources)> {
    let mut known: FxHashMap<Node, Sources> = FxHashMap::default();
    let mut operands: FxHashMap<Node, Vec<Node>> = FxHashMap::default();
    let (mut data, mut places) = (Vec::new(), Vec::new());
    for (i, phi) in l.phis.iter().enumerate() {
        known.entry(phi.node).or_default().phis = 1 << i;
        data.push(phi.next);
    }
    each_item(&l.body, &mut |item| match item {
        Item::Load { result, access } => {
            known.entry(*result).or_default().late =
                places.contains(&access.addr) || loaded.is_late(form, access.addr);
            places.push(access.addr);
            if form.as_op(access.addr).is_some() {
                operands.insert(*result, vec![access.addr]);
            }
        }
        Item::Store { value, .. } => data.push(*value),
        Item::If { cond, merges, .. } => {
            let merged = |m: &Merge| (m.result, vec![*cond, m.values[0], m.values[1]]);
            operands.extend(merges.iter().map(merged));
        }
        _ => {}
    });
    let mut nodes = form.inputs(&[Item::Loop(l.clone())]);
    nodes.retain(|&node| form.varies(node) & l.level.bit() != 0);
    nodes.sort_unstable();
    for &node in &nodes {
        operands.extend(form.as_op(node).map(|op| (node, op.args.to_vec())));
        data.extend(operands.get(&node).into_iter().flatten());
    }
    let data = Stream {
        nodes: data,
        ..*loaded
    };
    let of = |node: Node| {
        let mut own = known.get(&node).copied().unwrap_or_default();
        own.late |= data.is_late(form, node);
        for other in operands.get(&node).into_iter().flatten() {
            let other = known.get(other).copied().unwrap_or_default();
            (own.late, own.phis) = (own.late | other.late, own.phis | other.phis);
        }
        known.insert(node, own);
        (node, own)
    };
    nodes.into_iter().map(of).collect()
}

/// What the phi with this index may hold after the first copy.
fn nexts(form: &mut Form, l: &Loop, index: usize, sources: &[(Node, Sources)]) -> Vec<Node> {
    let Phi { node, next, .. } = l.phis[index];
    let of = |node| {
        let at = sources.binary_search_by_key(&node, |source| source.0);
        at.map(|at| sources[at].1).unwrap_or_default()
    };
    let kind = |node| (form.ty(node), form.as_op(node).map(|op| op.opcode));
    let alike = sources.iter().rev().filter(|&&(other, sources)| {
        !sources.late && kind(other) == kind(next) && sources.phis == of(next).phis && other != node
    });
    let mut nexts: Vec<Node> = alike.map(|source| source.0).collect();
    // The producer may have combined the copies' operands before it came to the phi.
    if let Some((opcode, mut terms)) = terms(form, next)
        && let Some(at) = terms.iter().position(|&term| term == (node, false))
    {
        terms.remove(at);
        let early = terms.into_iter().filter(|term| !of(term.0).late);
        let regrouped = early.fold(node, |so_far, (term, negated)| {
            form.binary(if negated { Opcode::Isub } else { opcode }, so_far, term)
        });
        if !nexts.contains(&regrouped) {
            nexts.insert(nexts.len().min(1), regrouped);
        }
    }
    // The value of two iterations ago passes through another phi.
    if of(next).phis & 1 << index == 0 {
        let others = l.phis.iter().map(|phi| phi.node);
        nexts.extend(others.filter(|&other| other != node && form.ty(other) == form.ty(node)));
    }
    nexts
}

impl Guess {
    /// The iteration that has the first copy's effects, and passes `nexts` on.
    pub fn with(&self, form: &mut Form, l: &Loop, nexts: &[Node], copies: i64) -> Option<Rolled> {
        let (mut live, mut kept) = (NodeSet::default(), Vec::new());
        for &next in nexts {
            form.reach(next, &mut live, &mut |_| {});
        }
        for (item, &is_effect) in l.body.iter().zip(&self.effects).rev() {
            let is_needed = match item {
                Item::Load { result, .. } => live.contains(*result),
                Item::If { merges, .. } => merges.iter().any(|m| live.contains(m.result)),
                _ => false,
            };
            if is_effect || is_needed {
                each_item(std::slice::from_ref(item), &mut |item| {
                    item.each_input(&mut |n| form.reach(n, &mut live, &mut |_| {}))
                });
                kept.push(item.clone());
            }
        }
        kept.reverse();
        let mut finer = Rebuild::new(l.level, multiple(form, l.level, 1), copies, u32::MAX);
        l.phis.iter().for_each(|phi| finer.bind(phi.node, phi.node));
        rebuild(form, &mut finer, &mut kept)?;
        let phi = |(phi, &next): (&Phi, &Node)| {
            let next = finer.node(form, next)?;
            Some(Phi { next, ..*phi })
        };
        Some(Rolled {
            level: l.level,
            phis: l.phis.iter().zip(nexts).map(phi).collect::<Option<_>>()?,
            body: kept,
        })
    }
}

/// Applies `finer` to `items`, which keep their results.
fn rebuild(form: &mut Form, finer: &mut Rebuild, items: &mut [Item]) -> Option<()> {
    for item in items {
        match item {
            Item::Load { result, access } => {
                *access = finer.access(form, access)?;
                finer.bind(*result, *result);
            }
            Item::Store { value, access } => {
                (*value, *access) = (finer.node(form, *value)?, finer.access(form, access)?);
            }
            Item::If {
                cond, arms, merges, ..
            } => {
                *cond = finer.node(form, *cond)?;
                arms.iter_mut()
                    .try_for_each(|arm| rebuild(form, finer, arm))?;
                for merge in merges {
                    let [a, b] = merge.values.map(|value| finer.node(form, value));
                    merge.values = [a?, b?];
                    finer.bind(merge.result, merge.result);
                }
            }
            _ => return None,
        }
    }
    Some(())
}
