//! The state of lowering one function: its locals, the names in sight and the statements so far.

use super::loops::{Cursors, Spelling};
use super::program::{Expr, Kind, Local, Program, Stmt, Type, Var};
use crate::Style;
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::mem;

pub struct Scope {
    pub style: Style,
    pub spelling: Spelling,
    pub locals: Vec<Local>,
    /// The length parameter of each array, in the checked style.
    pub lengths: HashMap<Var, Var>,
    /// The pointers of the innermost loop, if it is spelled with them.
    pub cursors: Option<Cursors>,
    /// The state behind `random`, which only `#[data]` may call.
    pub seed: Option<Var>,
    /// Innermost last.
    names: Vec<(String, Var)>,
    stmts: Vec<Stmt>,
}

impl Scope {
    pub fn new(style: Style, spelling: Spelling) -> Scope {
        Scope {
            style,
            spelling,
            locals: Vec::new(),
            lengths: HashMap::new(),
            cursors: None,
            seed: None,
            names: Vec::new(),
            stmts: Vec::new(),
        }
    }

    /// What the type `index` stands for.
    pub fn index_type(&self) -> Type {
        let signed = self.spelling.signed;
        match self.style {
            Style::Unchecked => Type::Word { signed },
            Style::Checked => Type::Int { bits: 32, signed },
        }
    }

    pub fn scalar_type(&self, ty: &syn::Type) -> Result<Type> {
        let syn::Type::Path(path) = ty else {
            bail!("expected the name of a type")
        };
        let name = path.path.require_ident()?.to_string();
        if name == "index" {
            return Ok(self.index_type());
        }
        let known = Type::elements().find(|ty| ty.name() == name);
        known.with_context(|| format!("no type is called `{name}`"))
    }

    /// A local that the source cannot name.
    pub fn hidden(&mut self, name: &str, ty: Type, element: Option<Type>) -> Var {
        let var = self.locals.len();
        let taken = self.locals.iter().any(|local| local.name == name);
        let name = if taken {
            format!("{name}_{var}")
        } else {
            name.to_owned()
        };
        self.locals.push(Local { name, ty, element });
        var
    }

    /// A local that is in sight until its block ends.
    pub fn declare(&mut self, name: &str, ty: Type, element: Option<Type>) -> Var {
        let var = self.hidden(name, ty, element);
        self.names.push((name.to_owned(), var));
        var
    }

    /// The local that `expr` names.
    pub fn lookup(&self, expr: &syn::Expr) -> Result<Var> {
        let syn::Expr::Path(path) = expr else {
            bail!("expected a name")
        };
        let name = path.path.require_ident()?;
        let found = self.names.iter().rfind(|(known, _)| name == known);
        Ok(found.with_context(|| format!("`{name}` is not defined"))?.1)
    }

    pub fn read(&self, var: Var) -> Expr {
        Expr {
            ty: self.locals[var].ty,
            kind: Kind::Var(var),
        }
    }

    /// `value` as it is now, computed once.
    pub fn snapshot(&mut self, name: &str, value: Expr) -> Expr {
        if value.constant().is_some() {
            return value;
        }
        let var = self.hidden(name, value.ty, None);
        self.push(Stmt::Set(var, value));
        self.read(var)
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.stmts.push(stmt);
    }

    /// Runs `fill` in a block of its own, and returns the statements that it pushed.
    pub fn nested<T>(
        &mut self,
        fill: impl FnOnce(&mut Scope) -> Result<T>,
    ) -> Result<(Vec<Stmt>, T)> {
        let (outer, in_sight) = (mem::take(&mut self.stmts), self.names.len());
        let result = fill(self)?;
        self.names.truncate(in_sight);
        Ok((mem::replace(&mut self.stmts, outer), result))
    }

    pub fn finish(mut self, name: String, param_count: usize) -> Program {
        if !matches!(self.stmts.last(), Some(Stmt::Return(_))) {
            self.push(Stmt::Return(Expr::int(Type::U64, 0)));
        }
        Program {
            name,
            locals: self.locals,
            param_count,
            body: self.stmts,
        }
    }
}
