//! Prints a program as C that needs no header and no library.
//!
//! It means what the CLIF means under [`C_FLAGS`], as long as no divisor is zero and every float
//! that is converted fits its integer type.

use crate::language::program::{
    Binary, Compare, Expr, FAILED, Failure, Kind, Local, Program, Stmt, Type, Unary,
};

/// The flags that give the kernels' C the meaning of their CLIF.
pub const C_FLAGS: [&str; 3] = ["-fwrapv", "-ffp-contract=off", "-fno-math-errno"];

/// The type definitions that [`function`] relies on.
pub fn prelude() -> String {
    let mut out = format!("// Compile with {}.\n", C_FLAGS.join(" "));
    let words = [true, false].map(|signed| Type::Word { signed });
    for ty in Type::elements().chain(words).chain([Type::Bool]) {
        let sign = if ty.is_signed() { "" } else { "U" };
        let builtin = match ty {
            Type::Bool => "_Bool".into(),
            Type::Int { bits, .. } => format!("__{sign}INT{bits}_TYPE__"),
            Type::Word { .. } => format!("__{sign}INTPTR_TYPE__"),
            Type::Float { bits: 32 } => "float".into(),
            Type::Float { .. } => "double".into(),
        };
        out += &format!("typedef {builtin} {};\n", ty.name());
    }
    out
}

pub fn function(program: &Program) -> String {
    let params: Vec<_> = program.params().iter().map(declaration).collect();
    let mut printer = Printer {
        program,
        out: String::new(),
        depth: 0,
    };
    printer.line(&format!(
        "\n__attribute__((noinline))\nu64 {}({}) {{",
        program.name,
        params.join(", ")
    ));
    for local in &program.locals[program.param_count..] {
        printer.line(&format!("    {};", declaration(local)));
    }
    printer.block(&program.body);
    printer.line("}");
    printer.out
}

pub fn type_of(local: &Local) -> String {
    local
        .element
        .map_or(local.ty.name(), |element| format!("{}*", element.name()))
}

fn declaration(local: &Local) -> String {
    format!("{} {}", type_of(local), local.name)
}

pub fn constant(ty: Type, bits: u64) -> String {
    let unused = 64 - ty.bits();
    match ty {
        Type::Float { bits: 32 } => format!("({:?}f)", f32::from_bits(bits as u32)),
        Type::Float { .. } => format!("({:?})", f64::from_bits(bits)),
        _ if ty.is_signed() => format!("({}){}", ty.name(), (bits << unused) as i64 >> unused),
        _ => format!("({}){bits}u", ty.name()),
    }
}

struct Printer<'a> {
    program: &'a Program,
    out: String,
    depth: usize,
}

impl Printer<'_> {
    fn line(&mut self, text: &str) {
        self.out += &format!("{}{text}\n", "    ".repeat(self.depth));
    }

    fn block(&mut self, stmts: &[Stmt]) {
        self.depth += 1;
        for stmt in stmts {
            let last = self.stmt(stmt);
            self.line(&last);
        }
        self.depth -= 1;
    }

    /// Prints `stmt` up to its last line, which it returns.
    fn stmt(&mut self, stmt: &Stmt) -> String {
        let locals = &self.program.locals;
        match stmt {
            Stmt::Set(var, value) => format!("{} = {};", locals[*var].name, self.expr(value)),
            Stmt::FailIf(cond, Failure::Trap) => {
                format!("if ({}) __builtin_trap();", self.expr(cond))
            }
            // The hint stands for the mark on the cold block in CLIF.
            Stmt::FailIf(cond, Failure::Branch) => {
                format!(
                    "if (__builtin_expect({}, 0)) return {FAILED:#x};",
                    self.expr(cond)
                )
            }
            Stmt::Load { into, address } => {
                format!("{} = {};", locals[*into].name, self.place(address))
            }
            Stmt::Store { address, value } => {
                format!("{} = {};", self.place(address), self.expr(value))
            }
            Stmt::If {
                cond,
                then,
                otherwise,
            } => {
                self.line(&format!("if ({}) {{", self.expr(cond)));
                self.block(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise);
                }
                "}".into()
            }
            Stmt::While { head, cond, body } => {
                if head.is_empty() {
                    self.line(&format!("while ({}) {{", self.expr(cond)));
                } else {
                    self.line("for (;;) {");
                    self.block(head);
                    self.line(&format!("    if (!{}) break;", self.operand(cond)));
                }
                self.block(body);
                "}".into()
            }
            Stmt::DoWhile { body, cond } => {
                self.line("do {");
                self.block(body);
                format!("}} while ({});", self.expr(cond))
            }
            Stmt::Return(value) => match value.ty {
                Type::Float { bits } => {
                    format!("return __builtin_bit_cast(u{bits}, {});", self.expr(value))
                }
                _ => format!("return {};", self.expr(value)),
            },
        }
    }

    fn place(&self, address: &Expr) -> String {
        match &address.kind {
            Kind::Offset(pointer, index) => {
                format!(
                    "{}[{}]",
                    self.program.locals[*pointer].name,
                    self.expr(index)
                )
            }
            _ => format!("*{}", self.operand(address)),
        }
    }

    fn operand(&self, expr: &Expr) -> String {
        match expr.kind {
            Kind::Const(_) | Kind::Var(_) | Kind::Cast(_) => self.expr(expr),
            _ => format!("({})", self.expr(expr)),
        }
    }

    fn expr(&self, expr: &Expr) -> String {
        let text = match &expr.kind {
            Kind::Const(bits) => return constant(expr.ty, *bits),
            Kind::Var(var) => return self.program.locals[*var].name.clone(),
            Kind::Offset(..) => return format!("&{}", self.place(expr)),
            Kind::Cast(x) => return format!("({}){}", expr.ty.name(), self.operand(x)),
            Kind::Compare(op, operands) => {
                let [x, y] = operands.each_ref().map(|operand| self.operand(operand));
                return format!("{x} {} {y}", comparison(*op));
            }
            Kind::Unary(op, x) => unary(*op, expr.ty, &self.operand(x)),
            Kind::Binary(op, operands) => {
                let [x, y] = operands.each_ref().map(|operand| self.operand(operand));
                binary(*op, &x, &y)
            }
            Kind::Select(operands) => {
                let [cond, x, y] = operands.each_ref().map(|operand| self.operand(operand));
                format!("{cond} ? {x} : {y}")
            }
        };
        // C computes in `int` at least, where CLIF wraps at the type's own width.
        if expr.ty.bits() < 32 {
            format!("({})({text})", expr.ty.name())
        } else {
            text
        }
    }
}

fn unary(op: Unary, ty: Type, x: &str) -> String {
    let suffix = if ty.bits() == 32 { "f" } else { "" };
    match op {
        Unary::Neg => format!("-{x}"),
        Unary::Abs if ty.is_float() => format!("__builtin_fabs{suffix}({x})"),
        Unary::Abs => format!("{x} < 0 ? -{x} : {x}"),
        Unary::Sqrt => format!("__builtin_sqrt{suffix}({x})"),
        Unary::CountOnes => format!("(u64)__builtin_popcountll({x})"),
    }
}

fn binary(op: Binary, x: &str, y: &str) -> String {
    let symbol = match op {
        Binary::Min => return format!("{x} < {y} ? {x} : {y}"),
        Binary::Max => return format!("{x} > {y} ? {x} : {y}"),
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div => "/",
        Binary::Rem => "%",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor => "^",
        Binary::Shl => "<<",
        Binary::Shr => ">>",
    };
    format!("{x} {symbol} {y}")
}

fn comparison(op: Compare) -> &'static str {
    match op {
        Compare::Eq => "==",
        Compare::Ne => "!=",
        Compare::Lt => "<",
        Compare::Le => "<=",
        Compare::Gt => ">",
        Compare::Ge => ">=",
    }
}
