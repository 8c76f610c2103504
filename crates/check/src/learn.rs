//! Gives each access the strongest flags that runs of its program leave true.
//!
//! An access that no run reaches gets them all. `can_move` is a guess, and long runs teach from
//! their first inputs only: the model discards an input for which a flag turns out false.

use crate::ast::{Claims, Program, Region, Strongest, walk_claims};
use crate::context::{ARRAYS, Cell};
use crate::lower::Lowered;
use crate::model::memory::STORED;
use crate::model::{Model, Observer, Role, Run, Stop};
use crate::subject::{Addresses, DATA_SIZE, Input};
use crate::{Dice, STEP_LIMIT};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Inst;

/// After this many instructions, no further input is run.
const BUDGET: usize = 20_000;
/// Accesses that could have more regions than this share them.
const REGIONS: usize = 32;

/// What speaks against the flags of one access.
#[derive(Clone, Copy, Default)]
struct Evidence {
    is_misaligned: bool,
    faults: bool,
    is_overwritten: bool,
    /// It reaches past the data buffer, where accesses that have no site may meet it.
    strays: bool,
}

/// The site, address and size of each access of one run.
struct Trace<'a> {
    sites: &'a SecondaryMap<Inst, Option<usize>>,
    accesses: Vec<(usize, u64, usize)>,
}

impl Observer for Trace<'_> {
    fn access(&mut self, inst: Inst, address: u64, size: usize) {
        self.accesses
            .extend(self.sites[inst].map(|site| (site, address, size)));
    }
}

struct Lessons {
    evidence: Vec<Evidence>,
    /// For each site, the lowest that it is joined to by bytes that are written.
    classes: Vec<usize>,
    constant_cells: Vec<Cell>,
}

/// Gives every access its own [`Claims::site`].
pub fn number_sites(program: &mut Program) {
    let mut sites = 0..;
    walk_claims(&mut program.body, &mut |claims| {
        claims.site = sites.next().expect("the range has no end");
    });
}

/// Adds the flags that [`Strongest`] asks for. `model` runs `lowered`, which is `program`.
pub fn strengthen(
    dice: &mut Dice,
    program: &mut Program,
    lowered: &Lowered,
    model: &Model,
    inputs: &[Input],
    at: Addresses,
) {
    let (mut sites, mut count) = (SecondaryMap::new(), 0);
    walk_claims(&mut program.body, &mut |_| count += 1);
    for &(inst, access) in &lowered.sites {
        sites[inst] = Some(access.claims.site);
    }
    let cells = (0..ARRAYS).flat_map(|n| [Cell::Base(n), Cell::Length(n)]);
    let mut lessons = Lessons {
        evidence: vec![Evidence::default(); count],
        classes: (0..count).collect(),
        constant_cells: cells.chain([Cell::Count]).collect(),
    };
    let mut spent = 0;
    for input in inputs {
        let mut trace = Trace {
            sites: &sites,
            accesses: Vec::new(),
        };
        let run = model.run(input, Role::Original, STEP_LIMIT, &mut trace);
        if let Ok(_) | Err(Stop::Trap(_) | Stop::Endless) = run.end {
            lessons.add(&run, &trace, at);
        }
        spent += run.steps;
        if spent > BUDGET {
            break;
        }
    }
    let wanted = program.memory.strongest;
    walk_claims(&mut program.body, &mut |claims| {
        lessons.apply(wanted, claims);
        if dice.percent(wanted.without_region) {
            claims.region = Region::None;
        }
    });
    // What the embedder calls volatile does not keep its value.
    if program.memory.volatile {
        walk_claims(&mut program.body, &mut |claims| claims.readonly = false);
    }
    if wanted.readonly {
        program.memory.constant_cells = lessons.constant_cells;
    }
}

impl Lessons {
    fn add(&mut self, run: &Run, trace: &Trace, at: Addresses) {
        let is_written = |byte: usize| run.memory.usage[byte] & STORED != 0;
        let context = run.memory.buffers[1].1.start;
        (self.constant_cells).retain(|cell| !is_written(context + cell.offset()));
        let faulted = run.site.and_then(|site| trace.sites[site.inst]);
        if let Some(site) = faulted {
            self.evidence[site].faults = true;
        }
        let mut users = vec![None; DATA_SIZE];
        for &(site, address, size) in &trace.accesses {
            self.evidence[site].is_misaligned |= address % size as u64 != 0;
            let start = address.wrapping_sub(at.data) as usize;
            if start > DATA_SIZE - size {
                self.evidence[site].strays |= faulted != Some(site);
                continue;
            }
            for byte in (start..start + size).filter(|&byte| is_written(byte)) {
                self.evidence[site].is_overwritten = true;
                let other = *users[byte].get_or_insert(site as u32);
                self.join(site, other as usize);
            }
        }
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.classes[a], self.classes[b]);
        if a != b {
            let higher = self.classes.iter_mut().filter(|class| **class == a.max(b));
            higher.for_each(|class| *class = a.min(b));
        }
    }

    fn apply(&self, wanted: Strongest, claims: &mut Claims) {
        let seen = self.evidence[claims.site];
        claims.aligned |= wanted.aligned && !seen.is_misaligned;
        claims.notrap |= wanted.notrap && !seen.faults;
        if seen.strays {
            return;
        }
        claims.readonly |= wanted.readonly && !seen.is_overwritten;
        claims.can_move |= wanted.can_move && !seen.faults;
        if wanted.regions && claims.region == Region::OfArray {
            claims.region = Region::Numbered(self.classes[claims.site] % REGIONS);
        }
    }
}
