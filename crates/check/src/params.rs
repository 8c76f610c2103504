//! Reads a user's descriptions of a function's parameters, such as `v0 = i32[2 * v1 + 1]`.

use anyhow::{Context, Result, bail, ensure};
use clif_loopopt_exec::MAX_BUFFERS;
use cranelift_codegen::ir::immediates::Imm64;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{Function, Type, Value};

/// What the arguments of one function may be.
pub struct Params(pub(crate) Vec<Param>);

pub(crate) struct Param {
    pub value: Value,
    pub ty: Type,
    pub domain: Domain,
}

pub(crate) enum Domain {
    Any,
    Within(Bounds),
    Pointer(Buffer),
}

/// The least and the greatest value.
pub(crate) struct Bounds(pub Sum, pub Sum);

pub(crate) struct Buffer {
    pub element: Type,
    /// In elements.
    pub length: Sum,
    pub contents: Option<Bounds>,
    /// Whether it never overlaps another.
    pub apart: bool,
}

/// A sum of terms, each a coefficient times the parameters with these indices.
pub(crate) struct Sum(Vec<(i128, Vec<usize>)>);

impl Sum {
    /// Its value, given those of the parameters that it names.
    pub fn at(&self, args: &[i128]) -> i128 {
        let terms = self.0.iter().map(|(coefficient, factors)| {
            (factors.iter()).fold(*coefficient, |product, &n| product.saturating_mul(args[n]))
        });
        terms.fold(0, i128::saturating_add)
    }

    pub fn names(&self, param: usize) -> bool {
        self.0.iter().any(|(_, factors)| factors.contains(&param))
    }
}

impl Param {
    pub fn buffer(&self) -> Option<&Buffer> {
        match &self.domain {
            Domain::Pointer(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// The sums in its description.
    pub fn sums(&self) -> Vec<&Sum> {
        match &self.domain {
            Domain::Any => Vec::new(),
            Domain::Within(Bounds(low, high)) => vec![low, high],
            Domain::Pointer(buffer) => {
                let bounds = (buffer.contents.iter()).flat_map(|Bounds(low, high)| [low, high]);
                bounds.chain([&buffer.length]).collect()
            }
        }
    }
}

impl Params {
    /// The parameters of `func`, each free to take any value of its type.
    pub fn new(func: &Function) -> Params {
        let entry = func.layout.entry_block().into_iter();
        let values = entry.flat_map(|block| func.dfg.block_params(block));
        let params = values.map(|&value| Param {
            value,
            ty: func.dfg.value_type(value),
            domain: Domain::Any,
        });
        Params(params.collect())
    }

    /// Takes in `PARAM = NUMBER`, `PARAM = RANGE` or `PARAM = TYPE[LENGTH] [of RANGE] [apart]`, in
    /// place of what was said of that parameter before.
    pub fn describe(&mut self, text: &str) -> Result<()> {
        let (name, text) = (text.split_once('='))
            .context("expected `PARAM = LOW..=HIGH` or `PARAM = TYPE[LENGTH]`")?;
        let index = self.integer(name.trim())?;
        self.0[index].domain = match text.split_once('[') {
            Some((element, rest)) => Domain::Pointer(self.buffer(element.trim(), rest)?),
            None => Domain::Within(self.bounds(text)?),
        };
        let param = &self.0[index];
        if param.buffer().is_some() {
            ensure!(param.ty == I64, "a pointer is an i64, not an {}", param.ty);
        } else if let Some(later) = (index..self.0.len()).find(|&n| names(param, n)) {
            bail!(
                "the range of {} can name only earlier parameters, not {}",
                param.value,
                self.0[later].value
            );
        }
        let pointers = || (0..self.0.len()).filter(|&n| self.0[n].buffer().is_some());
        ensure!(
            pointers().count() <= MAX_BUFFERS,
            "more than {MAX_BUFFERS} buffers"
        );
        if let Some(pointer) = pointers().find(|&n| self.is_named(n)) {
            bail!(
                "{} is a pointer, so no length or range can name it",
                self.0[pointer].value
            );
        }
        Ok(())
    }

    /// Whether any parameter is described as a pointer.
    pub fn has_buffers(&self) -> bool {
        self.0.iter().any(|param| param.buffer().is_some())
    }

    /// Whether a length or a range depends on this parameter.
    pub(crate) fn is_named(&self, index: usize) -> bool {
        self.0.iter().any(|param| names(param, index))
    }

    fn integer(&self, name: &str) -> Result<usize> {
        let is_it = |param: &Param| param.ty.is_int() && param.value.to_string() == name;
        (self.0.iter().position(is_it))
            .with_context(|| format!("`{name}` is no integer parameter of the function"))
    }

    fn buffer(&self, element: &str, text: &str) -> Result<Buffer> {
        let lanes = [I8, I16, I32, I64, F32, F64];
        let vectors = lanes.iter().filter_map(|lane| lane.by(16 / lane.bytes()));
        let element = (lanes.into_iter().chain(vectors))
            .find(|ty| ty.to_string() == element)
            .with_context(|| {
                format!("expected i8 to i64, f32, f64 or a 128-bit vector, not `{element}`")
            })?;
        let (length, rest) = text.split_once(']').context("expected `]`")?;
        let (rest, apart) = match rest.trim().strip_suffix("apart") {
            Some(rest) => (rest, true),
            None => (rest, false),
        };
        let contents = match rest.trim().strip_prefix("of") {
            Some(range) if element.lane_type().is_int() => Some(self.bounds(range)?),
            Some(_) => bail!("only integers have a range"),
            None if rest.trim().is_empty() => None,
            None => bail!("expected `of RANGE` or `apart`, not `{}`", rest.trim()),
        };
        Ok(Buffer {
            element,
            length: self.sum(length)?,
            contents,
            apart,
        })
    }

    fn bounds(&self, text: &str) -> Result<Bounds> {
        let Some((low, high)) = text.split_once("..") else {
            return Ok(Bounds(self.sum(text)?, self.sum(text)?));
        };
        let mut greatest = self.sum(high.strip_prefix('=').unwrap_or(high))?;
        if !high.starts_with('=') {
            greatest.0.push((-1, Vec::new()));
        }
        Ok(Bounds(self.sum(low)?, greatest))
    }

    fn sum(&self, text: &str) -> Result<Sum> {
        // Subtracting a term is adding -1 times it.
        let text = text.trim().replace('-', "+-1*");
        let mut terms = Vec::new();
        for term in text.strip_prefix('+').unwrap_or(&text).split('+') {
            let (mut coefficient, mut factors) = (1i128, Vec::new());
            for factor in term.split('*').map(str::trim) {
                match factor.parse::<Imm64>() {
                    _ if factor == "-1" => coefficient = coefficient.saturating_neg(),
                    Ok(number) => {
                        coefficient = coefficient.saturating_mul((number.bits() as u64).into());
                    }
                    Err(_) if factor.starts_with('v') => factors.push(self.integer(factor)?),
                    Err(_) => bail!("expected a number or a parameter, not `{factor}`"),
                }
            }
            terms.push((coefficient, factors));
        }
        Ok(Sum(terms))
    }
}

fn names(param: &Param, other: usize) -> bool {
    param.sums().iter().any(|sum| sum.names(other))
}
