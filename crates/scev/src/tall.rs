//! Finds the exits of a loop without a walk through a deep nest inside it.
//!
//! To look at each block once for every loop around it would take quadratic time. So only the own
//! blocks of a *tall* loop are looked at, and it has no count if a loop inside can leave it.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

use crate::{Exit, ExitKind, Loop, NoCount, Scev};

/// A loop is tall if it and the loops inside it make more levels than this.
const MAX_HEIGHT: u32 = 16;

/// What a loop, with the loops inside it, holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Nest {
    /// Whether an exit other than a branch is among its instructions.
    traps: bool,
    /// The first and the last block, in the forest's order, that an exit of any of them leads to.
    reach: Option<[Block; 2]>,
}

impl Scev<'_> {
    /// The [`exits`](Self::exits) of `l`, or only its branches unless `with_traps`.
    pub(crate) fn all_exits(&self, l: Loop, with_traps: bool) -> Result<Vec<Exit>, NoCount> {
        let loops = self.cx.loops;
        let leaves = |&inner: &Loop| {
            let Nest { traps, reach } = self.nests()[inner];
            (with_traps && traps) || reach.into_iter().flatten().any(|to| !loops.contains(l, to))
        };
        if self.is_tall(l) && loops.children(l).iter().any(leaves) {
            return Err(NoCount::TooLarge);
        }
        Ok(self.near_exits(l, with_traps))
    }

    /// The same, but without those in the inner loops of a tall loop.
    pub(crate) fn near_exits(&self, l: Loop, with_traps: bool) -> Vec<Exit> {
        let mut exits = Vec::new();
        let mut visit = |block| match with_traps {
            true => self.exits_in(l, block, &mut exits),
            false => self.branches_in(l, block, &mut exits),
        };
        if self.is_tall(l) {
            self.own_blocks(l).for_each(visit);
        } else {
            self.cx.loops.blocks(l).iter().for_each(|&it| visit(it));
        }
        exits
    }

    fn is_tall(&self, l: Loop) -> bool {
        self.cx.loops.height(l) > MAX_HEIGHT
    }

    /// The blocks of `l` that are in no inner loop.
    fn own_blocks(&self, l: Loop) -> impl Iterator<Item = Block> {
        let loops = self.cx.loops;
        let mut rest = loops.blocks(l);
        std::iter::from_fn(move || {
            while let Some(inner) = loops.headed_by(*rest.first()?).filter(|&it| it != l) {
                rest = &rest[loops.blocks(inner).len()..];
            }
            rest.split_off_first().copied()
        })
    }

    fn nests(&self) -> &SecondaryMap<Loop, Nest> {
        self.nests.get_or_init(|| {
            let (loops, mut nests) = (self.cx.loops, SecondaryMap::<Loop, Nest>::new());
            for l in loops.loops().rev() {
                let mut exits = Vec::new();
                (self.own_blocks(l)).for_each(|block| self.exits_in(l, block, &mut exits));
                let inner = loops.children(l).iter().map(|&inner| nests[inner]);
                let own = exits.iter().filter_map(|exit| match exit.kind {
                    ExitKind::Branch { target, .. } => Some(target),
                    _ => None,
                });
                let targets = own.chain(inner.clone().flat_map(|nest| nest.reach).flatten());
                let first = targets.clone().min_by_key(|&to| loops.position(to));
                let last = targets.max_by_key(|&to| loops.position(to));
                nests[l] = Nest {
                    traps: exits.iter().any(|exit| !exit.is_branch())
                        || inner.clone().any(|nest| nest.traps),
                    reach: first.zip(last).map(Into::into),
                };
            }
            nests
        })
    }
}
