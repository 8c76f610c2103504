//! The context that every program gets as its first argument, and the host function that it calls.

use cranelift_codegen::ir::Function;
use std::sync::LazyLock;

/// How many arrays can keep their base and length in the context.
pub const ARRAYS: usize = 6;
/// How many variables a program can leave behind.
pub const RESULTS: usize = 6;
/// The size of the context in bytes.
pub const SIZE: usize = Cell::Result(RESULTS).offset();

/// A field of the context. A result has 16 bytes, every other field 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    HeapBase,
    HeapLength,
    Fuel,
    Epoch,
    Deadline,
    Stop,
    Count,
    /// A hash of the calls so far.
    Log,
    /// The address of a byte that each call changes.
    Victim,
    /// How far the first call moves the start of the heap and of the first array.
    Drift,
    Base(usize),
    Length(usize),
    Result(usize),
}

impl Cell {
    pub const fn offset(self) -> usize {
        match self {
            Cell::HeapBase => 0,
            Cell::HeapLength => 8,
            Cell::Fuel => 16,
            Cell::Epoch => 24,
            Cell::Deadline => 32,
            Cell::Stop => 40,
            Cell::Count => 48,
            Cell::Log => 56,
            Cell::Victim => 64,
            Cell::Drift => 72,
            Cell::Base(array) => 80 + 16 * array,
            Cell::Length(array) => 88 + 16 * array,
            Cell::Result(n) => 80 + 16 * (ARRAYS + n),
        }
    }
}

/// The function that programs call. It logs its argument and changes what a loop might wrongly
/// keep in a register. It answers with the old epoch plus 0 to 3.
pub static HOST: LazyLock<Function> = LazyLock::new(|| {
    use Cell::*;
    let [base, length, fuel, epoch, log, victim, drift, first] = [
        HeapBase,
        HeapLength,
        Fuel,
        Epoch,
        Log,
        Victim,
        Drift,
        Base(0),
    ]
    .map(Cell::offset);
    let text = format!(
        "function %host(i64, i64) -> i64 system_v {{
        block0(v0: i64, v1: i64):
            v2 = load.i64 notrap v0+{log}
            v3 = iconst.i64 31
            v4 = imul v2, v3
            v5 = load.i64 notrap v0+{fuel}
            v6 = iadd v1, v5
            v7 = bxor v4, v6
            store notrap v7, v0+{log}
            v8 = iconst.i64 -400
            store notrap v8, v0+{fuel}
            v9 = load.i64 notrap v0+{victim}
            v10 = load.i8 notrap v9
            v11 = bnot v10
            store notrap v11, v9
            v12 = load.i64 notrap v0+{drift}
            v13 = iconst.i64 0
            store notrap v13, v0+{drift}
            v14 = load.i64 notrap v0+{base}
            v15 = iadd v14, v12
            store notrap v15, v0+{base}
            v16 = load.i64 notrap v0+{length}
            v17 = isub v16, v12
            store notrap v17, v0+{length}
            v18 = load.i64 notrap v0+{first}
            v19 = iadd v18, v12
            store notrap v19, v0+{first}
            v20 = load.i64 notrap v0+{epoch}
            v21 = iconst.i64 1
            v22 = iadd v20, v21
            store notrap v22, v0+{epoch}
            v23 = iconst.i64 3
            v24 = band v7, v23
            v25 = iadd v20, v24
            return v25
        }}"
    );
    cranelift_reader::parse_functions(&text)
        .expect("the host is valid CLIF")
        .remove(0)
});
