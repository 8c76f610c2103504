//! CLIF to LLVM IR with the same control flow, the same names and wrapping arithmetic.
//!
//! Nothing is put in LLVM's way: constants are inline, conditions are `i1`, constant shift amounts
//! are masked beforehand, and divisions carry no check.

use std::collections::HashSet;
use std::fmt::Write;

use anyhow::{Context, Result, bail};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};

pub fn to_llvm(func: &Function) -> Result<String> {
    let mut translation = Translation {
        func,
        text: String::new(),
        booleans: HashSet::new(),
    };
    let entry = func.layout.entry_block().context("no entry block")?;
    let params: Vec<String> = func
        .dfg
        .block_params(entry)
        .iter()
        .map(|&param| translation.typed(param))
        .collect();
    writeln!(translation.text, "define void @f({}) {{", params.join(", "))?;
    for block in func.layout.blocks() {
        writeln!(translation.text, "{block}:")?;
        if block != entry {
            translation.phis(block)?;
        }
        func.layout
            .block_insts(block)
            .try_for_each(|inst| translation.instruction(inst))?;
    }
    Ok(translation.text + "trap:\ncall void @llvm.trap()\nunreachable\n}\n")
}

struct Translation<'a> {
    func: &'a Function,
    text: String,
    /// The values that also exist as an `i1`, named `%vN.test`.
    booleans: HashSet<Value>,
}

impl Translation<'_> {
    fn literal(&self, value: Value) -> Option<i64> {
        let dfg = &self.func.dfg;
        let spare = 64 - dfg.value_type(value).bits();
        match dfg.insts[dfg.value_def(value).inst()?] {
            InstructionData::UnaryImm { imm, .. } => Some(imm.bits() << spare >> spare),
            _ => None,
        }
    }

    fn name(&self, value: Value) -> String {
        let value = self.func.dfg.resolve_aliases(value);
        self.literal(value)
            .map_or(format!("%{value}"), |c| c.to_string())
    }

    fn typed(&self, value: Value) -> String {
        format!("{} {}", self.func.dfg.value_type(value), self.name(value))
    }

    /// The `i1` that says whether `value`, an operand of `inst`, is not zero.
    fn test(&mut self, inst: Inst, value: Value) -> Result<String> {
        if self.booleans.contains(&value) {
            return Ok(format!("i1 %{value}.test"));
        }
        let operand = self.typed(value);
        writeln!(self.text, "%{inst}.test = icmp ne {operand}, 0")?;
        Ok(format!("i1 %{inst}.test"))
    }

    fn phis(&mut self, block: Block) -> Result<()> {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        for (index, &param) in dfg.block_params(block).iter().enumerate() {
            let mut incoming = Vec::new();
            for from in layout.blocks() {
                // Each trap has split its block.
                let trap = layout
                    .block_insts(from)
                    .rfind(|&inst| dfg.insts[inst].opcode() == Opcode::Trapnz);
                let label = trap.map_or(from.to_string(), |inst| format!("after.{inst}"));
                let branch = &dfg.insts[layout.last_inst(from).context("empty block")?];
                for call in branch.branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
                    let arg = call
                        .args(&dfg.value_lists)
                        .nth(index)
                        .and_then(|arg| arg.as_value());
                    let arg = arg.filter(|_| call.block(&dfg.value_lists) == block);
                    incoming.extend(arg.map(|arg| format!("[{}, %{label}]", self.name(arg))));
                }
            }
            writeln!(
                self.text,
                "%{param} = phi {} {}",
                dfg.value_type(param),
                incoming.join(", ")
            )?;
        }
        Ok(())
    }

    fn instruction(&mut self, inst: Inst) -> Result<()> {
        let dfg = &self.func.dfg;
        let data = &dfg.insts[inst];
        let args: Vec<Value> = dfg
            .inst_args(inst)
            .iter()
            .map(|&arg| dfg.resolve_aliases(arg))
            .collect();
        let targets = data.branch_destination(&dfg.jump_tables, &dfg.exception_tables);
        let target = |index: usize| targets[index].block(&dfg.value_lists);
        let line = match data.opcode() {
            Opcode::Iconst => return Ok(()),
            Opcode::Return => "ret void".into(),
            Opcode::Jump => format!("br label %{}", target(0)),
            Opcode::Brif => format!(
                "br {}, label %{}, label %{}",
                self.test(inst, args[0])?,
                target(0),
                target(1)
            ),
            Opcode::Trapnz => format!(
                "br {}, label %trap, label %after.{inst}\nafter.{inst}:",
                self.test(inst, args[0])?
            ),
            _ => format!(
                "%{} = {}",
                dfg.first_result(inst),
                self.operation(inst, &args)?
            ),
        };
        Ok(writeln!(self.text, "{line}")?)
    }

    fn operation(&mut self, inst: Inst, args: &[Value]) -> Result<String> {
        use Opcode::*;
        let (data, result) = (&self.func.dfg.insts[inst], self.func.dfg.first_result(inst));
        let (opcode, ty) = (data.opcode(), self.func.dfg.value_type(result));
        let name = match opcode {
            Iadd | Isub | Imul | Ishl | Band | Bor | Bxor => opcode.to_string()[1..].to_owned(),
            Ushr => "lshr".into(),
            Sshr => "ashr".into(),
            Uextend => "zext".into(),
            Sextend => "sext".into(),
            Ireduce => "trunc".into(),
            _ => opcode.to_string(),
        };
        let boolean = |this: &mut Self, test: String| {
            this.booleans.insert(result);
            writeln!(this.text, "%{result}.test = {test}")
                .map(|()| format!("zext i1 %{result}.test to {ty}"))
        };
        Ok(match (opcode, args) {
            (Icmp, &[a, b]) => boolean(
                self,
                format!(
                    "icmp {} {}, {}",
                    data.cond_code().context("no condition")?,
                    self.typed(a),
                    self.name(b)
                ),
            )?,
            (Band | Bor | Bxor, &[a, b])
                if self.booleans.contains(&a) && self.booleans.contains(&b) =>
            {
                boolean(self, format!("{name} i1 %{a}.test, %{b}.test"))?
            }
            (Ishl | Ushr | Sshr, &[a, b]) => {
                let mask = i64::from(ty.bits()) - 1;
                if let Some(amount) = self.literal(b) {
                    return Ok(format!("{name} {}, {}", self.typed(a), amount & mask));
                }
                let amount = self.typed(b);
                writeln!(self.text, "%{result}.amount = and {amount}, {mask}")?;
                format!("{name} {}, %{result}.amount", self.typed(a))
            }
            (Iadd | Isub | Imul | Band | Bor | Bxor | Udiv | Urem | Sdiv | Srem, &[a, b]) => {
                format!("{name} {}, {}", self.typed(a), self.name(b))
            }
            (Smin | Smax | Umin | Umax, &[a, b]) => format!(
                "call {ty} @llvm.{name}.{ty}({}, {})",
                self.typed(a),
                self.typed(b)
            ),
            (Rotl, &[a, b]) => format!(
                "call {ty} @llvm.fshl.{ty}({0}, {0}, {1})",
                self.typed(a),
                self.typed(b)
            ),
            (Iabs, &[a]) => format!("call {ty} @llvm.abs.{ty}({}, i1 false)", self.typed(a)),
            (Bnot, &[a]) => format!("xor {}, -1", self.typed(a)),
            (Uextend | Sextend | Ireduce, &[a]) => format!("{name} {} to {ty}", self.typed(a)),
            (Select, &[c, a, b]) => format!(
                "select {}, {}, {}",
                self.test(inst, c)?,
                self.typed(a),
                self.typed(b)
            ),
            _ => bail!("no translation of `{opcode}`"),
        })
    }
}
