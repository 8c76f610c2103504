//! A kernel's data, as a call first finds it.

use crate::compile::{machine_code, target};
use crate::emit::clif;
use crate::jit::{Caller, place};
use crate::language::program::Type;
use crate::layout::{Arg, Layout};
use crate::{Contender, Kernel, Size, Style};
use anyhow::{Result, bail};
use clif_loopopt_exec::{Call, Machine};
use cranelift_codegen::data_value::DataValue;
use std::num::FpCategory;

/// The arguments of a kernel and the contents of its arrays, the same in both styles.
pub struct Input {
    /// The kernel that it is for.
    pub kernel: &'static Kernel,
    /// How much data it holds.
    pub size: Size,
    pub(crate) layout: Layout,
    pub(crate) memory: Vec<u8>,
}

impl Input {
    /// Arrays that do not overlap.
    pub fn new(kernel: &'static Kernel, size: Size) -> Result<Input> {
        Input::filled(kernel, size, Layout::apart(kernel, size))
    }

    /// Arrays that overlap so that each store feeds the next iteration, if the kernel has two that
    /// could.
    pub fn overlapping(kernel: &'static Kernel, size: Size) -> Result<Option<Input>> {
        Layout::overlapping(kernel, size)
            .map(|layout| Input::filled(kernel, size, layout))
            .transpose()
    }

    fn filled(kernel: &'static Kernel, size: Size, layout: Layout) -> Result<Input> {
        let isa = target(None)?;
        let (code, _) = machine_code(&clif::function(&kernel.setup, &*isa), &*isa)?;
        let (caller, setup) = (
            Caller::new(&kernel.setup, &isa)?,
            place(&isa, &code, [0])?[0],
        );
        let mut memory = vec![0; layout.bytes];
        caller.call(setup, &layout.args(Style::Unchecked), &mut memory, 1)();
        Ok(Input {
            kernel,
            size,
            layout,
            memory,
        })
    }

    /// The total size of the arrays.
    pub fn bytes(&self) -> usize {
        self.layout
            .arrays
            .iter()
            .map(|placed| placed.bytes.len())
            .sum()
    }

    /// A call on `machine` to the job's function number `function`, the kernel in `style`.
    pub fn call(&self, machine: &Machine, style: Style, function: usize) -> Call {
        let params = self.kernel.program(style).params();
        let args = params
            .iter()
            .zip(self.layout.args(style))
            .map(|(param, arg)| {
                let bits = match arg {
                    Arg::Bits(bits) => bits,
                    Arg::Address(offset) => machine.address(0) + offset as u64,
                };
                DataValue::read_from_slice_le(&bits.to_le_bytes(), clif::clif_type(param.ty))
            });
        Call {
            function,
            args: args.collect(),
            memory: vec![self.memory.clone()],
        }
    }

    /// Fails, naming the first element that differs, unless `memory` equals what stock left.
    pub fn compare(&self, contender: Contender, memory: &[u8], stock: &[u8]) -> Result<()> {
        if memory == stock {
            return Ok(());
        }
        let at = memory.iter().zip(stock).take_while(|(a, b)| a == b).count();
        let names = self
            .kernel
            .setup
            .params()
            .iter()
            .filter(|param| param.element.is_some());
        match names
            .zip(&self.layout.arrays)
            .find(|(_, placed)| placed.bytes.contains(&at))
        {
            Some((param, placed)) => {
                let index = (at - placed.bytes.start) / placed.array.element.bytes();
                bail!("{contender} and stock differ at {}[{index}]", param.name)
            }
            None => bail!("{contender} and stock differ outside the arrays, at byte {at}"),
        }
    }

    /// Whether the float arrays in `memory` hold no denormal, infinity or NaN.
    pub fn floats_are_normal(&self, memory: &[u8]) -> bool {
        let plain = |category| matches!(category, FpCategory::Normal | FpCategory::Zero);
        self.layout.arrays.iter().all(|placed| {
            let bytes = &memory[placed.bytes.clone()];
            match placed.array.element {
                Type::Float { bits: 32 } => bytes
                    .as_chunks()
                    .0
                    .iter()
                    .all(|&x| plain(f32::from_le_bytes(x).classify())),
                Type::Float { .. } => bytes
                    .as_chunks()
                    .0
                    .iter()
                    .all(|&x| plain(f64::from_le_bytes(x).classify())),
                _ => true,
            }
        })
    }
}
