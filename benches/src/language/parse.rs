//! Reads a file of kernels: their attributes, parameters and data.

use super::loops::Spelling;
use super::program::{Binary, Compare, Expr, Program, Stmt, Type, Var};
use super::scope::Scope;
use super::stmts::name_of;
use crate::kernel::{Array, Param};
use crate::{Kernel, Style};
use anyhow::{Context, Result, bail, ensure};
use syn::punctuated::Punctuated;
use syn::{Attribute, Token};

/// The kernels in `source`.
pub fn parse(group: &'static str, source: &str) -> Result<Vec<Kernel>> {
    let kernels = syn::parse_file(source)?.items.into_iter().map(|item| {
        let syn::Item::Fn(function) = item else {
            bail!("expected only functions")
        };
        kernel(group, &function).with_context(|| format!("in `{}`", function.sig.ident))
    });
    kernels.collect()
}

fn kernel(group: &'static str, function: &syn::ItemFn) -> Result<Kernel> {
    only(
        &function.attrs,
        &["doc", "spelled", "held_out", "consumes_input"],
    )?;
    let mut spelling = Spelling::default();
    if let Some(words) = find(&function.attrs, "spelled") {
        for word in words.parse_args_with(Punctuated::<syn::Ident, Token![,]>::parse_terminated)? {
            spelling.add(&word.to_string())?;
        }
    }
    let inputs = function.sig.inputs.iter().map(|input| match input {
        syn::FnArg::Typed(typed) => Ok(typed),
        syn::FnArg::Receiver(_) => bail!("a kernel has no `self`"),
    });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let name = function.sig.ident.to_string();
    let lower = |style| -> Result<Program> {
        let mut scope = declare(&inputs, style, spelling)?;
        let param_count = scope.locals.len();
        scope.stmts(&function.block)?;
        Ok(scope.finish(format!("{name}_{style}"), param_count))
    };

    let mut setup = declare(&inputs, Style::Unchecked, Spelling::default())?;
    let seed = setup.hidden("seed", Type::U64, None);
    setup.push(Stmt::Set(seed, Expr::int(Type::U64, 1)));
    setup.seed = Some(seed);
    let params = inputs
        .iter()
        .enumerate()
        .map(|(var, input)| param(&mut setup, var, input));
    Ok(Kernel {
        params: params.collect::<Result<_>>()?,
        setup: setup.finish(format!("{name}_setup"), inputs.len()),
        programs: [lower(Style::Unchecked)?, lower(Style::Checked)?],
        held_out: find(&function.attrs, "held_out").is_some(),
        consumes_input: find(&function.attrs, "consumes_input").is_some(),
        group,
        name,
    })
}

/// A scope that holds just the parameters. In the checked style a length follows each array.
fn declare(inputs: &[&syn::PatType], style: Style, spelling: Spelling) -> Result<Scope> {
    let mut scope = Scope::new(style, spelling);
    for input in inputs {
        let name = name_of(&input.pat)?;
        if let Some((array, _)) = array_type(&input.ty) {
            let element = scope.scalar_type(&array.elem)?;
            ensure!(
                element.bits() < 64 || element != scope.index_type(),
                "no array holds `index`"
            );
            let var = scope.declare(&name, Type::ADDRESS, Some(element));
            if style == Style::Checked {
                let length = scope.hidden(&format!("{name}_len"), Type::U32, None);
                scope.lengths.insert(var, length);
            }
        } else {
            let ty = scope.scalar_type(&input.ty)?;
            // Calling conventions differ in who extends a narrower one.
            ensure!(ty.bits() >= 32, "`{name}` must have at least 32 bits");
            scope.declare(&name, ty, None);
        }
    }
    Ok(scope)
}

/// Describes one parameter. For an array, also adds the loop that fills it to `setup`.
fn param(setup: &mut Scope, var: Var, input: &syn::PatType) -> Result<Param> {
    let attrs = &input.attrs;
    let local = setup.locals[var].clone();
    if let Some(((array, written), element)) = array_type(&input.ty).zip(local.element) {
        only(attrs, &["data", "indices"])?;
        let length = setup.typed(&array.len, setup.index_type())?;
        ensure!(
            length.evaluate(&vec![1; var]).is_some(),
            "the length of `{}` must be sums and products of earlier parameters",
            local.name
        );
        let data = match find(attrs, "data") {
            Some(data) => data.parse_args()?,
            None if element.is_float() => syn::parse_str("random(-1.0, 1.0)")?,
            None => syn::parse_str("random()")?,
        };
        fill(setup, var, element, length.clone(), &data)?;
        let holds_indices = find(attrs, "indices").is_some();
        return Ok(Param::Array(Array {
            element,
            length,
            written,
            holds_indices,
        }));
    }
    only(attrs, &["size", "is"])?;
    let [attr] = &attrs[..] else {
        bail!("`{}` needs `#[size]` or `#[is]`", local.name)
    };
    let values = attr.parse_args_with(Punctuated::<syn::Expr, Token![,]>::parse_terminated)?;
    let values = values.iter().map(|value| {
        setup
            .typed(value, local.ty)?
            .constant()
            .context("expected a literal")
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    match (attr.path().is_ident("size"), &values[..]) {
        (true, [_] | [_, _, _]) => Ok(Param::Size(values)),
        (false, &[bits]) => Ok(Param::Scalar(bits)),
        _ => bail!("`#[is]` takes one value, and `#[size]` one or three"),
    }
}

/// `for at in 0..length { array[at] = data }`.
fn fill(
    setup: &mut Scope,
    array: Var,
    element: Type,
    length: Expr,
    data: &syn::Expr,
) -> Result<()> {
    let at = setup.declare("at", length.ty, None);
    setup.push(Stmt::Set(at, Expr::int(length.ty, 0)));
    let (mut body, value) = setup.nested(|scope| scope.typed(data, element))?;
    body.push(Stmt::Store {
        address: Expr::offset(array, setup.read(at)),
        value,
    });
    body.push(Stmt::Set(at, setup.read(at).with(Binary::Add, 1)));
    let cond = setup.read(at).compare(Compare::Lt, length);
    setup.push(Stmt::While {
        head: Vec::new(),
        cond,
        body,
    });
    Ok(())
}

/// Takes `&[T; n]` or `&mut [T; n]` apart, and says whether it is the second.
fn array_type(ty: &syn::Type) -> Option<(&syn::TypeArray, bool)> {
    let syn::Type::Reference(reference) = ty else {
        return None;
    };
    let syn::Type::Array(array) = &*reference.elem else {
        return None;
    };
    Some((array, reference.mutability.is_some()))
}

fn find<'a>(attrs: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attrs.iter().find(|attr| attr.path().is_ident(name))
}

fn only(attrs: &[Attribute], known: &[&str]) -> Result<()> {
    for attr in attrs {
        let name = attr.path().require_ident()?;
        ensure!(
            known.iter().any(|known| name == known),
            "`#[{name}]` has no meaning here"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn errors_name_the_kernel_and_the_cause() {
        for (source, cause) in [
            ("fn f() { return x; }", "`x` is not defined"),
            ("fn f(n: index) {}", "`n` needs `#[size]` or `#[is]`"),
            (
                "#[spelled(oddly)] fn f() {}",
                "no spelling is called `oddly`",
            ),
            (
                "fn f(a: &mut [u8; 1], b: &[i8; 1]) { a[0] = b[0]; }",
                "expected u8, found i8",
            ),
            (
                "fn f(#[is(1)] a: u32) { return a << 32; }",
                "a shift count must be a literal below the width",
            ),
        ] {
            let error = super::parse("test", source).unwrap_err();
            assert_eq!(format!("{error:#}"), format!("in `f`: {cause}"));
        }
    }
}
