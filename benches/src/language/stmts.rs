//! Lowers statements.

use super::exprs::arithmetic;
use super::program::{Expr, Stmt, Type};
use super::scope::Scope;
use anyhow::{Context, Result, bail};
use syn::BinOp;

impl Scope {
    pub fn stmts(&mut self, block: &syn::Block) -> Result<()> {
        block.stmts.iter().try_for_each(|stmt| match stmt {
            syn::Stmt::Local(local) => self.binding(local),
            syn::Stmt::Expr(expr, _) => self.stmt(expr),
            _ => bail!("items and macros are not in the kernel language"),
        })
    }

    fn binding(&mut self, local: &syn::Local) -> Result<()> {
        let init = &local.init.as_ref().context("`let` needs a value")?.expr;
        let (pattern, value) = match &local.pat {
            syn::Pat::Type(typed) => (&*typed.pat, self.typed(init, self.scalar_type(&typed.ty)?)?),
            pattern => (pattern, self.expr(init, self.index_type())?),
        };
        let var = self.declare(&name_of(pattern)?, value.ty, None);
        self.push(Stmt::Set(var, value));
        Ok(())
    }

    fn stmt(&mut self, expr: &syn::Expr) -> Result<()> {
        let stmt = match expr {
            syn::Expr::Block(inner) => return self.stmts(&inner.block),
            syn::Expr::ForLoop(each) => return self.for_loop(each),
            syn::Expr::Assign(assign) => self.assign(&assign.left, None, &assign.right)?,
            syn::Expr::Binary(update) => {
                self.assign(&update.left, Some(&update.op), &update.right)?
            }
            syn::Expr::If(choice) => {
                let cond = self.typed(&choice.cond, Type::Bool)?;
                let (then, ()) = self.nested(|scope| scope.stmts(&choice.then_branch))?;
                let otherwise = match &choice.else_branch {
                    Some((_, arm)) => self.nested(|scope| scope.stmt(arm))?.0,
                    None => Vec::new(),
                };
                Stmt::If {
                    cond,
                    then,
                    otherwise,
                }
            }
            syn::Expr::While(repeat) => {
                let (head, cond) = self.nested(|scope| scope.typed(&repeat.cond, Type::Bool))?;
                let (body, ()) = self.nested(|scope| scope.stmts(&repeat.body))?;
                Stmt::While { head, cond, body }
            }
            syn::Expr::Return(exit) => {
                let value = exit.expr.as_ref().context("`return` needs a value")?;
                Stmt::Return(self.expr(value, self.index_type())?)
            }
            _ => bail!("this kind of statement is not in the kernel language"),
        };
        self.push(stmt);
        Ok(())
    }

    /// `target = value` or `target op= value`. The second checks its index once.
    fn assign(
        &mut self,
        target: &syn::Expr,
        op: Option<&BinOp>,
        value: &syn::Expr,
    ) -> Result<Stmt> {
        let updated = |old: Option<Expr>, value| match op.zip(old) {
            Some((op, old)) => arithmetic(op, old, value),
            None => Ok(value),
        };
        if let syn::Expr::Index(access) = target {
            let (address, element) = self.place(access)?;
            let value = self.typed(value, element)?;
            let old = op.map(|_| self.load(address.clone(), element));
            Ok(Stmt::Store {
                address,
                value: updated(old, value)?,
            })
        } else {
            let var = self.lookup(target)?;
            let value = self.typed(value, self.locals[var].ty)?;
            Ok(Stmt::Set(var, updated(Some(self.read(var)), value)?))
        }
    }
}

/// The name that `pattern` binds.
pub fn name_of(pattern: &syn::Pat) -> Result<String> {
    match pattern {
        syn::Pat::Ident(binding) => Ok(binding.ident.to_string()),
        _ => bail!("expected a name"),
    }
}
