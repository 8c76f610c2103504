//! Puts versions between a loop's entries and its header.
//!
//! Each version hands the header's parameters to the next, and the last to the original. If the
//! original has to come back, its back edges go to the first version too, with a count of
//! iterations to wait so that a guard that keeps failing costs little. The same count gives a search
//! its head start. The original's body is then part of a loop around the versions, which is as
//! reducible as it was.

use super::{Sequel, block_args, emit};
use crate::plan::Version;
use crate::safeguard::Emitted;
use crate::ssa::Structure;
use crate::target::Target;
use clif_scev::Loop;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Function, InstBuilder, Value, types};

/// How many iterations the original runs after the guard has declined.
const BACK_OFF: i64 = 16;
/// How many it runs first, if it has a head start.
const HEAD_START: i64 = 8;
/// A wait that outlasts any loop whose guard would matter.
const FOREVER: i64 = -1;

/// Emits `versions` ahead of `l`, and gives for each a block that runs only if it does, and the
/// blocks of its guard. `structure` describes the function before any loop was given versions.
pub(crate) fn splice(
    func: &mut Function,
    structure: &Structure,
    l: Loop,
    target: &Target,
    versions: &mut [Version],
    emitted: &mut Emitted,
) -> (Vec<Block>, Vec<Vec<Block>>) {
    let Structure {
        cfg,
        loops,
        entries,
        ..
    } = structure;
    let header = loops.header(l);
    let types: Vec<_> = func.dfg.block_param_types(header).collect();
    let stage = |func: &mut Function| {
        let block = func.dfg.make_block();
        func.layout.insert_block(block, header);
        let params: Vec<Value> = types
            .iter()
            .map(|&ty| func.dfg.append_block_param(block, ty))
            .collect();
        (block, params)
    };
    let redirect = |func: &mut Function, from_inside: bool, to: Block, extra: Option<Value>| {
        for pred in cfg
            .pred_iter(header)
            .filter(|pred| loops.contains(l, pred.block) == from_inside)
        {
            entries.edit(&mut func.dfg, pred.inst, header, |call, pool| {
                call.set_block(to, pool);
                call.extend(extra, pool);
            });
        }
    };
    let (mut entry, mut starts) = stage(func);
    redirect(func, false, entry, None);
    let mut extra = None;
    let reenters = versions.iter().any(|version| version.reenters);
    let has_head_start = versions.iter().any(|version| version.has_head_start);
    if reenters || has_head_start {
        let ((again, state), (attempt, _)) = (stage(func), stage(func));
        let (wait, waiting) = (
            func.dfg.append_block_param(again, types::I32),
            func.dfg.append_block_param(header, types::I32),
        );
        redirect(func, true, again, Some(waiting));
        let mut pos = FuncCursor::new(func).at_bottom(entry);
        let (start, first) = if has_head_start {
            (header, HEAD_START - 1)
        } else {
            (again, 0)
        };
        let first = pos.ins().iconst(types::I32, first);
        let afterwards = if reenters {
            [0, BACK_OFF]
        } else {
            [FOREVER; 2]
        };
        extra = Some(afterwards.map(|wait| pos.ins().iconst(types::I32, wait)));
        pos.ins()
            .jump(start, &block_args(starts.iter().copied().chain([first])));
        pos.goto_bottom(again);
        let less = pos.ins().iadd_imm_s(wait, -1);
        pos.ins().brif(
            wait,
            header,
            &block_args(state.iter().copied().chain([less])),
            attempt,
            &block_args(state.iter().copied()),
        );
        (entry, starts) = (attempt, state);
    }
    let count = versions.len();
    let emit_next = |(i, version): (usize, &mut Version)| {
        let (block, params) = if i + 1 == count {
            (header, Vec::new())
        } else {
            stage(func)
        };
        let resume = if version.skips_others { header } else { block };
        let sequels = [(resume, 0), (block, 1)].map(|(block, case)| Sequel {
            block,
            extra: extra.filter(|_| block == header).map(|extra| extra[case]),
        });
        let blocks = emit(func, target, version, entry, &starts, sequels, emitted);
        (entry, starts) = (block, params);
        blocks
    };
    versions.iter_mut().enumerate().map(emit_next).collect()
}
