//! A small language of integer loops, lowered to CLIF by `cranelift-frontend`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::instructions::InstructionFormat;
use cranelift_codegen::ir::{
    AbiParam, Block, Function, InstBuilder, Opcode, TrapCode, Type, Value, types,
};
use cranelift_codegen::isa::{CallConv, TargetFrontendConfig};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use target_lexicon::PointerWidth;

use crate::{Form, parse};

/// A lowered program.
pub struct Program {
    /// It has one parameter for each variable, in order of first mention, and returns nothing.
    pub func: Function,
    /// What each `(show E)` computed, and in which block.
    pub shown: Vec<(Value, Block)>,
}

/// Lowers `source`, in which variables have type `ty` unless they are spelled like `x:i8`.
///
/// - Statements: `(set x E)`, `(add x E)`, `(show E)`, `(while C S...)`, `(do S... C)`,
///   `(loop S...)`, `(if C S...)`, `(either C (then S...) (else S...))`, `(break C)`,
///   `(continue C)`, `(trap C)`, `(label @a)` and `(goto C @a)`.
/// - Expressions: a variable, a number, a comparison like `(slt a b)`, an instruction like
///   `(iadd a b)` or `(uextend:i64 a)`, and `(flag (uadd_overflow a b))` for a second result.
pub fn compile(ty: Type, source: &str) -> Result<Program> {
    let forms = parse(source)?;
    let (mut func, mut context) = (Function::new(), FunctionBuilderContext::new());
    let builder = FunctionBuilder::new(&mut func, &mut context);
    let mut lowering = Lowering {
        builder,
        ty,
        variables: BTreeMap::new(),
        labels: BTreeMap::new(),
        loops: Vec::new(),
        shown: Vec::new(),
    };
    let entry = lowering.builder.create_block();
    lowering.builder.switch_to_block(entry);
    lowering.declare(entry, &forms);
    lowering.statements(&forms)?;
    let Lowering {
        mut builder, shown, ..
    } = lowering;
    builder.ins().return_(&[]);
    builder.seal_all_blocks();
    builder.finalize(TargetFrontendConfig {
        default_call_conv: CallConv::Fast,
        pointer_width: PointerWidth::U64,
        page_size_align_log2: 12,
    });
    Ok(Program { func, shown })
}

struct Lowering<'a> {
    builder: FunctionBuilder<'a>,
    ty: Type,
    variables: BTreeMap<String, Variable>,
    labels: BTreeMap<String, Block>,
    /// The exit of each enclosing loop, and its latch if a `continue` needs one.
    loops: Vec<(Block, Option<Block>)>,
    shown: Vec<(Value, Block)>,
}

/// `x:i8` as `x` and its type.
fn split_type(word: &str) -> (&str, Option<Type>) {
    match word.split_once(":i") {
        Some((name, bits)) => (name, bits.parse().ok().and_then(Type::int)),
        None => (word, None),
    }
}

fn is_variable(form: &Form) -> bool {
    form.args.is_none() && form.head.starts_with(char::is_alphabetic)
}

impl Lowering<'_> {
    fn declare(&mut self, entry: Block, forms: &[Form]) {
        for form in forms {
            self.declare(entry, form.args.as_deref().unwrap_or_default());
            if is_variable(form) && !self.variables.contains_key(&form.head) {
                let ty = split_type(&form.head).1.unwrap_or(self.ty);
                self.builder.func.signature.params.push(AbiParam::new(ty));
                let (variable, param) = (
                    self.builder.declare_var(ty),
                    self.builder.append_block_param(entry, ty),
                );
                self.builder.def_var(variable, param);
                self.variables.insert(form.head.clone(), variable);
            }
        }
    }

    fn statements(&mut self, forms: &[Form]) -> Result<()> {
        forms.iter().try_for_each(|form| self.statement(form))
    }

    fn statement(&mut self, form: &Form) -> Result<()> {
        match (form.head.as_str(), form.args.as_deref().unwrap_or_default()) {
            (keyword @ ("set" | "add"), [name, operand]) => {
                let variable = self.variable(name)?;
                let mut value = self.value(operand, self.type_of(name))?;
                if keyword == "add" {
                    let old = self.builder.use_var(variable);
                    value = self.builder.ins().iadd(old, value);
                }
                self.builder.def_var(variable, value);
            }
            ("show", [operand]) => {
                let value = self.value(operand, None)?;
                self.shown
                    .extend(self.builder.current_block().map(|block| (value, block)));
            }
            ("while", [test, body @ ..]) => self.repeat(Some(test), body, None)?,
            ("do", [body @ .., test]) => self.repeat(None, body, Some(test))?,
            ("loop", body) => self.repeat(None, body, None)?,
            ("if", [test, body @ ..]) => {
                let join = self.builder.create_block();
                self.branch(test, false, join)?;
                self.statements(body)?;
                self.fall_into(join);
            }
            ("either", [test, then, otherwise]) => {
                let (second, join) = (self.builder.create_block(), self.builder.create_block());
                self.branch(test, false, second)?;
                self.statement(then)?;
                self.builder.ins().jump(join, &[]);
                self.builder.switch_to_block(second);
                self.statement(otherwise)?;
                self.fall_into(join);
            }
            ("then" | "else", body) => self.statements(body)?,
            (keyword @ ("break" | "continue"), [test]) => {
                let (exit, latch) = self.loops.last_mut().context("not in a loop")?;
                let target = if keyword == "break" {
                    *exit
                } else {
                    *latch.get_or_insert_with(|| self.builder.create_block())
                };
                self.branch(test, true, target)?;
            }
            ("trap", [test]) => {
                let test = self.value(test, None)?;
                self.builder
                    .ins()
                    .trapnz(test, TrapCode::HEAP_OUT_OF_BOUNDS);
            }
            ("label", [name]) => {
                let block = self.label(name);
                self.fall_into(block);
            }
            ("goto", [test, name]) => {
                let block = self.label(name);
                self.branch(test, true, block)?;
            }
            (keyword, _) => bail!("malformed statement `{keyword}`"),
        }
        Ok(())
    }

    fn repeat(&mut self, top: Option<&Form>, body: &[Form], bottom: Option<&Form>) -> Result<()> {
        let (header, exit) = (self.builder.create_block(), self.builder.create_block());
        self.fall_into(header);
        self.loops.push((exit, None));
        top.map_or(Ok(()), |test| self.branch(test, false, exit))?;
        self.statements(body)?;
        if let Some((_, Some(latch))) = self.loops.pop() {
            self.fall_into(latch);
        }
        match bottom.map(|test| self.value(test, None)).transpose()? {
            Some(test) => self.builder.ins().brif(test, header, &[], exit, &[]),
            None => self.builder.ins().jump(header, &[]),
        };
        self.builder.switch_to_block(exit);
        Ok(())
    }

    /// Goes to `target` if `test` comes out as `when`, and otherwise carries on in a new block.
    fn branch(&mut self, test: &Form, when: bool, target: Block) -> Result<()> {
        let (test, next) = (self.value(test, None)?, self.builder.create_block());
        let (then, otherwise) = if when { (target, next) } else { (next, target) };
        self.builder.ins().brif(test, then, &[], otherwise, &[]);
        self.builder.switch_to_block(next);
        Ok(())
    }

    fn fall_into(&mut self, block: Block) {
        self.builder.ins().jump(block, &[]);
        self.builder.switch_to_block(block);
    }

    fn label(&mut self, name: &Form) -> Block {
        *self
            .labels
            .entry(name.head.clone())
            .or_insert_with(|| self.builder.create_block())
    }

    fn variable(&self, name: &Form) -> Result<Variable> {
        self.variables
            .get(&name.head)
            .copied()
            .with_context(|| format!("`{}` is no variable", name.head))
    }

    /// `None` for numbers, which take the type of what they meet.
    fn type_of(&self, form: &Form) -> Option<Type> {
        let (name, ty) = split_type(&form.head);
        match form.args.as_deref() {
            _ if ty.is_some() => ty,
            None => is_variable(form).then_some(self.ty),
            Some(_) if name == "flag" || name.parse::<IntCC>().is_ok() => Some(types::I8),
            Some(args) => args
                .iter()
                .skip((name == "select").into())
                .find_map(|arg| self.type_of(arg)),
        }
    }

    fn value(&mut self, form: &Form, expected: Option<Type>) -> Result<Value> {
        let ty = self.type_of(form).or(expected).unwrap_or(self.ty);
        let name = split_type(&form.head).0;
        let Some(args) = form.args.as_deref() else {
            if is_variable(form) {
                return Ok(self.builder.use_var(self.variable(form)?));
            }
            let number: i64 = name
                .parse()
                .with_context(|| format!("`{name}` is no number"))?;
            return Ok(self
                .builder
                .ins()
                .iconst(ty, number & (u64::MAX >> (64 - ty.bits())) as i64));
        };
        if let ("flag", [operation]) = (name, args) {
            let result = self.value(operation, None)?;
            let dfg = &self.builder.func.dfg;
            let flag = dfg
                .value_def(result)
                .inst()
                .and_then(|inst| dfg.inst_results(inst).get(1));
            return flag.copied().context("no second result");
        }
        if let (Ok(cc), [a, b]) = (name.parse::<IntCC>(), args) {
            let ty = self.type_of(a).or(self.type_of(b));
            let (a, b) = (self.value(a, ty)?, self.value(b, ty)?);
            return Ok(self.builder.ins().icmp(cc, a, b));
        }
        let opcode: Opcode = name
            .parse()
            .map_err(|_| anyhow!("`{name}` is no instruction"))?;
        let is_conversion = matches!(opcode, Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce);
        let args: Vec<Value> = args
            .iter()
            .map(|arg| self.value(arg, (!is_conversion).then_some(ty)))
            .collect::<Result<_>>()?;
        let build = self.builder.ins();
        let (inst, dfg) = match (opcode.format(), &args[..]) {
            (InstructionFormat::Unary, &[a]) => build.Unary(opcode, ty, a),
            (InstructionFormat::Binary, &[a, b]) => build.Binary(opcode, ty, a, b),
            (InstructionFormat::Ternary, &[a, b, c]) => build.Ternary(opcode, ty, a, b, c),
            (InstructionFormat::IntAddTrap, &[a, b]) => {
                build.IntAddTrap(opcode, ty, TrapCode::INTEGER_OVERFLOW, a, b)
            }
            _ => bail!("wrong operands for `{name}`"),
        };
        Ok(dfg.first_result(inst))
    }
}
