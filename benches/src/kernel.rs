//! The kernels, and the forms that each comes out in.

use crate::emit;
use crate::language::parse;
use crate::language::program::{Expr, Program, Type};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use std::fmt;
use std::sync::LazyLock;

/// The group of the textbook nests, which have three sizes each.
pub const NESTS: &str = "nests";

const GROUPS: [(&str, &str); 14] = [
    ("maps", include_str!("../kernels/maps.kernels")),
    ("reductions", include_str!("../kernels/reductions.kernels")),
    (
        "conditionals",
        include_str!("../kernels/conditionals.kernels"),
    ),
    ("widths", include_str!("../kernels/widths.kernels")),
    ("idioms", include_str!("../kernels/idioms.kernels")),
    ("strides", include_str!("../kernels/strides.kernels")),
    (
        "recurrences",
        include_str!("../kernels/recurrences.kernels"),
    ),
    ("indirect", include_str!("../kernels/indirect.kernels")),
    ("searches", include_str!("../kernels/searches.kernels")),
    ("division", include_str!("../kernels/division.kernels")),
    (
        "short-inner",
        include_str!("../kernels/short-inner.kernels"),
    ),
    (
        "small-nests",
        include_str!("../kernels/small-nests.kernels"),
    ),
    ("assorted", include_str!("../kernels/assorted.kernels")),
    (NESTS, include_str!("../kernels/nests.kernels")),
];

/// Every kernel, group by group, the held-out ones included.
pub fn kernels() -> &'static [Kernel] {
    static KERNELS: LazyLock<Vec<Kernel>> = LazyLock::new(|| {
        let groups = GROUPS.iter().flat_map(|&(group, source)| {
            parse(group, source).unwrap_or_else(|error| panic!("{group}.kernels: {error:#}"))
        });
        groups.collect()
    });
    &KERNELS
}

/// The kernel with this name.
pub fn kernel(name: &str) -> Option<&'static Kernel> {
    kernels().iter().find(|kernel| kernel.name == name)
}

/// How a kernel indexes its arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Pointer-sized indices and no checks.
    Unchecked,
    /// 32-bit indices, each checked against a length that follows the array in the arguments.
    Checked,
}

impl Style {
    /// Both styles.
    pub const ALL: [Style; 2] = [Style::Unchecked, Style::Checked];
}

impl fmt::Display for Style {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Style::Unchecked => "unchecked",
            Style::Checked => "checked",
        })
    }
}

/// How much data a kernel runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// Under 32 KiB.
    L1,
    /// Between 128 and 512 KiB.
    L2,
    /// Over 2 MiB.
    Beyond,
    /// Every size argument is this number.
    Trips(u32),
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Size::L1 => f.pad("L1"),
            Size::L2 => f.pad("L2"),
            Size::Beyond => f.pad("beyond"),
            Size::Trips(count) => f.pad(&format!("n={count}")),
        }
    }
}

/// One benchmark. Every form of it returns 64 bits: its result, or 0 if it has none.
#[derive(Debug)]
pub struct Kernel {
    /// Unique among all kernels.
    pub name: String,
    /// The class of loops that it stands for.
    pub group: &'static str,
    /// Whether it is kept out of tuning.
    pub held_out: bool,
    /// Whether a call ruins the data for the next, as a factorisation in place does.
    pub consumes_input: bool,
    pub(crate) params: Vec<Param>,
    /// One for each of [`Style::ALL`].
    pub(crate) programs: [Program; 2],
    /// Fills the arrays. It takes the arguments of the unchecked style.
    pub(crate) setup: Program,
}

#[derive(Debug)]
pub(crate) enum Param {
    /// The value for each of [`Kernel::sizes`].
    Size(Vec<u64>),
    Scalar(u64),
    Array(Array),
}

#[derive(Debug)]
pub(crate) struct Array {
    pub element: Type,
    /// In terms of earlier parameters.
    pub length: Expr,
    pub written: bool,
    /// Whether other contents could send the kernel out of bounds.
    pub holds_indices: bool,
}

impl Kernel {
    /// The sizes that it is measured at: all three for a textbook nest, else [`Size::L1`].
    pub fn sizes(&self) -> &'static [Size] {
        let three = |param: &Param| matches!(param, Param::Size(values) if values.len() == 3);
        if self.params.iter().any(three) {
            &[Size::L1, Size::L2, Size::Beyond]
        } else {
            &[Size::L1]
        }
    }

    /// The function's name in CLIF and in C.
    pub fn symbol(&self, style: Style) -> &str {
        &self.program(style).name
    }

    /// The kernel as cranelift-frontend builds it, for a 64-bit target.
    pub fn clif(&self, style: Style, isa: &dyn TargetIsa) -> Function {
        emit::clif::function(self.program(style), isa)
    }

    /// The kernel as a C file, to be compiled with [`C_FLAGS`](crate::C_FLAGS).
    pub fn c(&self, style: Style) -> String {
        emit::c::prelude() + &emit::c::function(self.program(style))
    }

    /// [`Kernel::c`] with a driver, needing no header and no library.
    ///
    /// It defines `u64 run(u32 times)`, exported as `run` from Wasm, which fills the arrays, calls
    /// the kernel `times` times and returns a checksum that is the same on every little-endian
    /// target. The kernel's arguments are hidden from the compiler.
    pub fn c_with_driver(&'static self, style: Style, size: Size) -> String {
        emit::c_driver::program(self, style, size)
    }

    pub(crate) fn program(&self, style: Style) -> &Program {
        &self.programs[style as usize]
    }
}
