//! Lowers expressions. Their loads and checks become statements ahead of them.

use super::program::{Binary, Compare, Expr, Kind, Stmt, Type, Unary, Var};
use super::scope::Scope;
use anyhow::{Context, Result, bail, ensure};
use syn::BinOp;

impl Scope {
    /// Lowers `expr`, which must have the type `ty`.
    pub fn typed(&mut self, expr: &syn::Expr, ty: Type) -> Result<Expr> {
        let value = self.expr(expr, ty)?;
        ensure!(
            value.ty == ty,
            "expected {}, found {}",
            ty.name(),
            value.ty.name()
        );
        Ok(value)
    }

    /// Lowers `expr`. Literals that nothing else gives a type to take `hint`.
    pub fn expr(&mut self, expr: &syn::Expr, hint: Type) -> Result<Expr> {
        match expr {
            syn::Expr::Paren(inner) => self.expr(&inner.expr, hint),
            syn::Expr::Lit(literal) => constant(&literal.lit, hint),
            syn::Expr::Path(_) => {
                let var = self.lookup(expr)?;
                if let Some(cursors) = &mut self.cursors {
                    cursors.note_read(var);
                }
                Ok(self.read(var))
            }
            syn::Expr::Index(access) => {
                let (address, element) = self.place(access)?;
                Ok(self.load(address, element))
            }
            syn::Expr::Cast(cast) => {
                let value = self.expr(&cast.expr, self.index_type())?;
                Ok(value.cast(self.scalar_type(&cast.ty)?))
            }
            syn::Expr::Unary(unary) if matches!(unary.op, syn::UnOp::Neg(_)) => {
                Ok(negate(self.expr(&unary.expr, hint)?))
            }
            syn::Expr::Binary(binary) => {
                let [a, b] = self.pair(&binary.left, &binary.right, hint)?;
                match comparison(&binary.op) {
                    Some(op) => Ok(a.compare(op, b)),
                    None => arithmetic(&binary.op, a, b),
                }
            }
            syn::Expr::If(choice) => self.select(choice, hint),
            syn::Expr::MethodCall(call) => self.method(call, hint),
            syn::Expr::Call(call) => self.random(call, hint),
            _ => bail!("this kind of expression is not in the kernel language"),
        }
    }

    /// The address and type of `array[index]`, after the check that the style asks for.
    pub fn place(&mut self, access: &syn::ExprIndex) -> Result<(Expr, Type)> {
        let array = self.lookup(&access.expr)?;
        let element = self.locals[array]
            .element
            .context("only arrays can be indexed")?;
        if let Some(cursor) = self.cursor(array, &access.index) {
            return Ok((self.read(cursor), element));
        }
        let index = self.typed(&access.index, self.index_type())?;
        if let Some(&length) = self.lengths.get(&array) {
            let outside = index
                .clone()
                .cast(Type::U32)
                .compare(Compare::Ge, self.read(length));
            self.push(Stmt::FailIf(outside, self.spelling.failure));
        }
        Ok((Expr::offset(array, index), element))
    }

    pub fn load(&mut self, address: Expr, element: Type) -> Expr {
        let into = self.hidden("loaded", element, None);
        self.push(Stmt::Load { into, address });
        self.read(into)
    }

    /// Two operands of one type.
    fn pair(&mut self, a: &syn::Expr, b: &syn::Expr, hint: Type) -> Result<[Expr; 2]> {
        if is_literal(a) {
            let b = self.expr(b, hint)?;
            Ok([self.typed(a, b.ty)?, b])
        } else {
            let a = self.expr(a, hint)?;
            let b = self.typed(b, a.ty)?;
            Ok([a, b])
        }
    }

    /// An `if` with a value evaluates both arms.
    fn select(&mut self, choice: &syn::ExprIf, hint: Type) -> Result<Expr> {
        let cond = self.typed(&choice.cond, Type::Bool)?;
        let otherwise = match choice.else_branch.as_ref().map(|(_, arm)| &**arm) {
            Some(syn::Expr::Block(arm)) => value_of(&arm.block)?,
            Some(chained) => chained,
            None => bail!("an `if` with a value needs an `else`"),
        };
        let [a, b] = self.pair(value_of(&choice.then_branch)?, otherwise, hint)?;
        Ok(Expr {
            ty: a.ty,
            kind: Kind::Select(Box::new([cond, a, b])),
        })
    }

    fn method(&mut self, call: &syn::ExprMethodCall, hint: Type) -> Result<Expr> {
        let value = self.expr(&call.receiver, hint)?;
        let (name, ty) = (call.method.to_string(), value.ty);
        let unary = |op, value| Expr {
            ty,
            kind: Kind::Unary(op, Box::new(value)),
        };
        Ok(match (name.as_str(), call.args.len()) {
            ("abs", 0) if ty.is_float() || ty.is_signed() => unary(Unary::Abs, value),
            ("sqrt", 0) if ty.is_float() => unary(Unary::Sqrt, value),
            ("count_ones", 0) if ty == Type::U64 => unary(Unary::CountOnes, value),
            ("min", 1) if !ty.is_float() => {
                value.binary(Binary::Min, self.typed(&call.args[0], ty)?)
            }
            ("max", 1) if !ty.is_float() => {
                value.binary(Binary::Max, self.typed(&call.args[0], ty)?)
            }
            _ => bail!("{} has no such method `{name}`", ty.name()),
        })
    }

    /// `random()` is any integer of the type, and `random(low, high)` a number in `low..high`.
    fn random(&mut self, call: &syn::ExprCall, ty: Type) -> Result<Expr> {
        let named = matches!(&*call.func, syn::Expr::Path(name) if name.path.is_ident("random"));
        let seed = self.seed.filter(|_| named);
        let bits = self.next_random(seed.context("the only function is `random`, in `#[data]`")?);
        let (low, high) = match call.args.len() {
            0 if !ty.is_float() => return Ok(bits.cast(ty)),
            2 => (
                self.typed(&call.args[0], ty)?,
                self.typed(&call.args[1], ty)?,
            ),
            _ => bail!("expected `random(low, high)`"),
        };
        let span = high.binary(Binary::Sub, low.clone());
        let above = if ty.is_float() {
            // A full mantissa, so that a sum in another order gives other bits.
            let mantissa = bits.with(Binary::Shr, 11).cast(Type::I64).cast(Type::F64);
            let unit = mantissa.binary(Binary::Div, Expr::float(Type::F64, (1u64 << 53) as f64));
            unit.cast(ty).binary(Binary::Mul, span)
        } else {
            bits.binary(Binary::Rem, span.cast(Type::U64)).cast(ty)
        };
        Ok(low.binary(Binary::Add, above))
    }

    /// A linear congruential step. Its low bits have short periods, so the high ones are mixed in.
    fn next_random(&mut self, seed: Var) -> Expr {
        let next = self
            .read(seed)
            .with(Binary::Mul, 6364136223846793005)
            .with(Binary::Add, 1);
        self.push(Stmt::Set(seed, next));
        let mixed = self
            .read(seed)
            .with(Binary::Shr, 32)
            .binary(Binary::Xor, self.read(seed));
        self.snapshot("bits", mixed)
    }
}

/// `a op b`, where `op` may be the assigning form.
pub fn arithmetic(op: &BinOp, a: Expr, b: Expr) -> Result<Expr> {
    let op = match op {
        BinOp::Add(_) | BinOp::AddAssign(_) => Binary::Add,
        BinOp::Sub(_) | BinOp::SubAssign(_) => Binary::Sub,
        BinOp::Mul(_) | BinOp::MulAssign(_) => Binary::Mul,
        BinOp::Div(_) | BinOp::DivAssign(_) => Binary::Div,
        _ if a.ty.is_float() => bail!("floats have only `+`, `-`, `*` and `/`"),
        BinOp::Rem(_) | BinOp::RemAssign(_) => Binary::Rem,
        BinOp::BitAnd(_) | BinOp::BitAndAssign(_) => Binary::And,
        BinOp::BitOr(_) | BinOp::BitOrAssign(_) => Binary::Or,
        BinOp::BitXor(_) | BinOp::BitXorAssign(_) => Binary::Xor,
        BinOp::Shl(_) | BinOp::ShlAssign(_) => Binary::Shl,
        BinOp::Shr(_) | BinOp::ShrAssign(_) => Binary::Shr,
        _ => bail!("this operator is not in the kernel language"),
    };
    // CLIF masks any other count, where C leaves it undefined.
    let in_range = b.constant().is_some_and(|count| count < a.ty.bits().into());
    ensure!(
        in_range || !matches!(op, Binary::Shl | Binary::Shr),
        "a shift count must be a literal below the width"
    );
    Ok(a.binary(op, b))
}

fn comparison(op: &BinOp) -> Option<Compare> {
    Some(match op {
        BinOp::Eq(_) => Compare::Eq,
        BinOp::Ne(_) => Compare::Ne,
        BinOp::Lt(_) => Compare::Lt,
        BinOp::Le(_) => Compare::Le,
        BinOp::Gt(_) => Compare::Gt,
        BinOp::Ge(_) => Compare::Ge,
        _ => return None,
    })
}

fn constant(literal: &syn::Lit, ty: Type) -> Result<Expr> {
    match literal {
        syn::Lit::Int(int) if !ty.is_float() => Ok(Expr::int(ty, int.base10_parse()?)),
        syn::Lit::Float(float) if ty.is_float() => Ok(Expr::float(ty, float.base10_parse()?)),
        _ => bail!("this literal is no {}", ty.name()),
    }
}

fn negate(value: Expr) -> Expr {
    let ty = value.ty;
    match value.constant() {
        Some(bits) if ty.is_float() => Expr {
            ty,
            kind: Kind::Const(bits ^ (1 << (ty.bits() - 1))),
        },
        Some(bits) => Expr::int(ty, bits.wrapping_neg()),
        None => Expr {
            ty,
            kind: Kind::Unary(Unary::Neg, Box::new(value)),
        },
    }
}

fn is_literal(expr: &syn::Expr) -> bool {
    match expr {
        syn::Expr::Unary(unary) => is_literal(&unary.expr),
        _ => matches!(expr, syn::Expr::Lit(_)),
    }
}

fn value_of(block: &syn::Block) -> Result<&syn::Expr> {
    match &block.stmts[..] {
        [syn::Stmt::Expr(value, None)] => Ok(value),
        _ => bail!("each arm of an `if` with a value is one expression"),
    }
}
