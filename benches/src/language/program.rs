//! A lowered kernel: typed locals, structured statements and expressions without effects.

/// What a checked kernel returns from its failing block.
pub const FAILED: u64 = u64::MAX;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    Int {
        bits: u32,
        signed: bool,
    },
    /// As wide as a pointer: 64 bits in CLIF, and whatever the target has in C.
    Word {
        signed: bool,
    },
    Float {
        bits: u32,
    },
}

impl Type {
    pub const U32: Type = Type::Int {
        bits: 32,
        signed: false,
    };
    pub const U64: Type = Type::Int {
        bits: 64,
        signed: false,
    };
    pub const I64: Type = Type::Int {
        bits: 64,
        signed: true,
    };
    pub const F64: Type = Type::Float { bits: 64 };
    pub const ADDRESS: Type = Type::Word { signed: false };

    /// The types that arrays can hold.
    pub fn elements() -> impl Iterator<Item = Type> {
        let both = |bits| [true, false].map(|signed| Type::Int { bits, signed });
        let floats = [32, 64].map(|bits| Type::Float { bits });
        [8, 16, 32, 64].into_iter().flat_map(both).chain(floats)
    }

    pub fn bits(self) -> u32 {
        match self {
            Type::Bool => 8,
            Type::Word { .. } => 64,
            Type::Int { bits, .. } | Type::Float { bits } => bits,
        }
    }

    pub fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::Float { .. })
    }

    pub fn is_signed(self) -> bool {
        matches!(
            self,
            Type::Int { signed: true, .. } | Type::Word { signed: true }
        )
    }

    /// Rust's name for the type, which the C output uses too.
    pub fn name(self) -> String {
        let sign = if self.is_signed() { 'i' } else { 'u' };
        match self {
            Type::Bool => "bool".into(),
            Type::Int { bits, .. } => format!("{sign}{bits}"),
            Type::Word { .. } => format!("{sign}size"),
            Type::Float { bits } => format!("f{bits}"),
        }
    }
}

/// An index into [`Program::locals`].
pub type Var = usize;

/// A parameter, variable or temporary.
#[derive(Clone, Debug)]
pub struct Local {
    /// Unique in its program.
    pub name: String,
    pub ty: Type,
    /// For a pointer, what it points to.
    pub element: Option<Type>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Neg,
    Abs,
    Sqrt,
    CountOnes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub ty: Type,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// The value's bits, zero-extended.
    Const(u64),
    Var(Var),
    Unary(Unary, Box<Expr>),
    Binary(Binary, Box<[Expr; 2]>),
    Compare(Compare, Box<[Expr; 2]>),
    Select(Box<[Expr; 3]>),
    Cast(Box<Expr>),
    /// The address so many elements behind a pointer.
    Offset(Var, Box<Expr>),
}

impl Expr {
    /// The integer `value`, wrapped to `ty`.
    pub fn int(ty: Type, value: u64) -> Expr {
        let kind = Kind::Const(value & (u64::MAX >> (64 - ty.bits())));
        Expr { ty, kind }
    }

    pub fn float(ty: Type, value: f64) -> Expr {
        let kind = Kind::Const(match ty.bits() {
            32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        });
        Expr { ty, kind }
    }

    pub fn constant(&self) -> Option<u64> {
        match self.kind {
            Kind::Const(bits) => Some(bits),
            _ => None,
        }
    }

    pub fn binary(self, op: Binary, rhs: Expr) -> Expr {
        Expr {
            ty: self.ty,
            kind: Kind::Binary(op, Box::new([self, rhs])),
        }
    }

    /// [`Expr::binary`] with an integer constant on the right.
    pub fn with(self, op: Binary, rhs: u64) -> Expr {
        let rhs = Expr::int(self.ty, rhs);
        self.binary(op, rhs)
    }

    pub fn compare(self, op: Compare, rhs: Expr) -> Expr {
        Expr {
            ty: Type::Bool,
            kind: Kind::Compare(op, Box::new([self, rhs])),
        }
    }

    pub fn cast(self, ty: Type) -> Expr {
        if self.ty == ty {
            return self;
        }
        Expr {
            ty,
            kind: Kind::Cast(Box::new(self)),
        }
    }

    pub fn offset(pointer: Var, index: Expr) -> Expr {
        Expr {
            ty: Type::ADDRESS,
            kind: Kind::Offset(pointer, Box::new(index)),
        }
    }

    /// The value of an array's length, a polynomial in the first locals. `None` if it is none.
    pub fn evaluate(&self, locals: &[u64]) -> Option<u64> {
        match &self.kind {
            Kind::Const(bits) => Some(*bits),
            Kind::Var(var) => locals.get(*var).copied(),
            Kind::Binary(op, operands) => {
                let (a, b) = (operands[0].evaluate(locals)?, operands[1].evaluate(locals)?);
                match op {
                    Binary::Add => a.checked_add(b),
                    Binary::Mul => a.checked_mul(b),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// What a failed bounds check does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Failure {
    #[default]
    Trap,
    /// Branch to a cold block that returns [`FAILED`].
    Branch,
}

#[derive(Clone, Debug)]
pub enum Stmt {
    Set(Var, Expr),
    /// Fails if the condition holds.
    FailIf(Expr, Failure),
    Load {
        into: Var,
        address: Expr,
    },
    Store {
        address: Expr,
        value: Expr,
    },
    If {
        cond: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// `head` runs before each test of `cond`.
    While {
        head: Vec<Stmt>,
        cond: Expr,
        body: Vec<Stmt>,
    },
    DoWhile {
        body: Vec<Stmt>,
        cond: Expr,
    },
    /// Returns the value's bits, extended to 64.
    Return(Expr),
}

/// One function.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    /// The parameters come first.
    pub locals: Vec<Local>,
    pub param_count: usize,
    /// Ends with a [`Stmt::Return`].
    pub body: Vec<Stmt>,
}

impl Program {
    pub fn params(&self) -> &[Local] {
        &self.locals[..self.param_count]
    }
}
