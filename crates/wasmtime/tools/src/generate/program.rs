//! A loop program as Wasm text: its memories, and the function `f` that holds the loops.
//!
//! `f` takes two trip counts `$n` and `$m`, a start `$s`, three pointers `$p0` to `$p2`, an
//! address `$c` in the memory of `$p1`, and a number `$x`. It ends for all arguments. The host sees
//! the memories, which may be shared or private, through the exported memory `io` and the functions
//! `copy_in` and `copy_out`.

use super::address::Element;
use super::dice::Dice;
use super::idioms::Idiom;
use super::{one_in, pick};
use crate::options::Checks;
use std::collections::BTreeSet;

pub const POINTERS: usize = 3;
pub const PAGE: u64 = 1 << 16;

/// How much of each memory goes through `io`: its first two pages and its last one.
const WINDOW: u64 = 3 * PAGE;

pub struct Program {
    pub text: String,
    /// Whether addresses have 64 bits.
    pub wide: bool,
    /// For each pointer, the initial size of the memory that it points into.
    pub ends: [u64; POINTERS],
    /// The size of most elements.
    pub element_bytes: u64,
    pub nested: bool,
    pub has_floats: bool,
    pub features: BTreeSet<&'static str>,
}

/// The state of generation, which the other files add methods to.
pub struct Builder {
    pub dice: Dice,
    /// The type of addresses and counters.
    pub word: &'static str,
    /// The memory of each pointer.
    pub memory_of: [usize; POINTERS],
    pub theme: Element,
    /// Whether to keep to what a vectoriser can take.
    pub plain: bool,
    /// What most statements are, in some programs.
    pub idiom: Option<Idiom>,
    pub locals: Vec<&'static str>,
    pub has_floats: bool,
    pub features: BTreeSet<&'static str>,
}

impl Builder {
    /// A new local, whose last value is among the results.
    pub fn local(&mut self, ty: &'static str) -> String {
        self.locals.push(ty);
        format!("$l{}", self.locals.len() - 1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(self.dice.roll(), choices)
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        one_in(self.dice.roll(), odds)
    }
}

struct Memory {
    ty: String,
    bytes: u64,
    page: u64,
    imported: bool,
}

fn memory(b: &mut Builder, checks: Checks) -> Memory {
    let (limits, bytes, page, feature) = match b.dice.roll().u8(..20) {
        0 | 1 => ("1 1", PAGE, PAGE, "a memory of fixed size"),
        // A shared memory cannot move, so Wasmtime would have nowhere to grow it to.
        2 | 3 if checks != Checks::NoSignals => ("1 3 shared", PAGE, PAGE, "a shared memory"),
        4 => (
            "5003 6000 (pagesize 1)",
            5003,
            1,
            "a memory with one-byte pages",
        ),
        5 if checks != Checks::Pinned => ("65536", 1 << 32, PAGE, "a memory of 4 GiB"),
        6..12 => ("1 3", PAGE, PAGE, "a memory with a maximum"),
        _ => ("1", PAGE, PAGE, "a memory with no maximum"),
    };
    b.features.insert(feature);
    let imported = b.one_in(5);
    if imported {
        b.features.insert("an imported memory");
    }
    let ty = format!("{} {limits}", b.word);
    Memory {
        ty,
        bytes,
        page,
        imported,
    }
}

pub fn generate(mut dice: Dice, checks: Checks) -> Program {
    let idiom = pick(
        dice.roll(),
        &[Idiom::Bulk, Idiom::Invariant, Idiom::Indirect],
    );
    let idiom = (dice.roll().u8(..8) < 3).then_some(idiom);
    // Only a 64-bit address can wrap in the host's arithmetic too.
    let wide = one_in(
        dice.roll(),
        if matches!(idiom, Some(Idiom::Invariant)) {
            2
        } else {
            6
        },
    );
    let count = pick(dice.roll(), &[1, 1, 1, 2, 3]);
    let mut b = Builder {
        word: if wide { "i64" } else { "i32" },
        memory_of: [0; POINTERS].map(|_| dice.roll().usize(..count)),
        theme: match idiom {
            // Only a vector's alignment can fault.
            Some(Idiom::Bulk) if dice.roll().bool() => Element::VECTOR,
            _ => Element::any(dice.roll()),
        },
        plain: !one_in(dice.roll(), if idiom.is_some() { 4 } else { 2 }),
        idiom,
        locals: Vec::new(),
        has_floats: false,
        features: BTreeSet::new(),
        dice,
    };
    b.features.extend(wide.then_some("memory64"));
    b.features.extend((count > 1).then_some("several memories"));
    let mut memories: Vec<_> = (0..count).map(|_| memory(&mut b, checks)).collect();
    memories.sort_by_key(|memory| !memory.imported);

    let nested = b.one_in(4);
    let mut loops = b.nest(nested);
    if b.one_in(6) {
        loops += &b.nest(false);
    }

    let word = b.word;
    let mut text = String::from("(module\n");
    for (index, Memory { ty, imported, .. }) in memories.iter().enumerate() {
        let link = match (imported, b.dice.roll().bool()) {
            (true, _) => format!("(import \"host\" \"m{index}\")"),
            // An exported memory gets another alias region. The host compares all of it.
            (false, true) if memories[index].bytes <= PAGE => format!("(export \"m{index}\")"),
            (false, _) => String::new(),
        };
        text += &format!("(memory $m{index} {link} {ty})\n");
    }
    text += &transfers(&memories, word);

    // Some locals are dead after the loops, and the rest need their exit values.
    let (mut locals, mut results, mut values) = (String::new(), String::new(), String::new());
    for (index, ty) in b.locals.clone().into_iter().enumerate() {
        locals += &format!("(local $l{index} {ty}) ");
        if b.dice.roll().bool() {
            results += &format!(" {ty}");
            values += &format!("(local.get $l{index}) ");
        }
    }
    let params =
        ["n", "m", "s", "p0", "p1", "p2", "c"].map(|name| format!("(param ${name} {word})"));
    let grown = b.memory_of[0];
    text += &format!(
        r#"(global $g (export "g") (mut i32) (i32.const 0))
(func $mix (param i32) (result i32) (i32.add (local.get 0) (i32.load8_u $m0 ({word}.const 9))))
(func $grow (if ({word}.lt_u (memory.size $m{grown}) ({word}.const 3))
  (then (drop (memory.grow $m{grown} ({word}.const 1))))))
(func (export "f") {params} (param $x i64) (result{results})
{locals}
(block $done
{loops})
{values}))
"#,
        params = params.join(" "),
    );
    Program {
        text,
        wide,
        ends: b.memory_of.map(|index| memories[index].bytes),
        element_bytes: b.theme.bytes,
        nested,
        has_floats: b.has_floats,
        features: b.features,
    }
}

/// The memory `io`, and the functions that copy between it and the others.
fn transfers(memories: &[Memory], word: &str) -> String {
    let (mut copy_in, mut copy_out) = (String::new(), String::new());
    for (index, memory) in memories.iter().enumerate() {
        let constant = |value: u64| format!("({word}.const {value})");
        let start = index as u64 * WINDOW;
        let mut pieces = vec![(start, 0, constant(2 * PAGE))];
        if memory.bytes > WINDOW {
            pieces.push((start + 2 * PAGE, memory.bytes - PAGE, constant(PAGE)));
        } else {
            let page = constant(memory.page);
            pieces[0].2 = format!("({word}.mul (memory.size $m{index}) {page})");
        }
        for (in_io, in_memory, len) in pieces {
            let (in_io, in_memory) = (constant(in_io), constant(in_memory));
            copy_in += &format!("\n  (memory.copy $m{index} $io {in_memory} {in_io} {len})");
            copy_out += &format!("\n  (memory.copy $io $m{index} {in_io} {in_memory} {len})");
        }
    }
    let pages = memories.len() as u64 * WINDOW / PAGE;
    format!(
        "(memory $io (export \"io\") {word} {pages})\n\
         (func (export \"copy_in\"){copy_in})\n\
         (func (export \"copy_out\"){copy_out})\n"
    )
}
