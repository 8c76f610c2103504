//! One function's machine code, ready for any `Module`.

use crate::catch_panic;
use anyhow::{Context as _, Result, anyhow};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExternalName, Function, LibCall, SourceLoc, TrapCode};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::print_errors::pretty_error;
use cranelift_codegen::{Context, FinalizedRelocTarget, binemit::Reloc};
use cranelift_module::{FuncId, Module, ModuleReloc, ModuleRelocTarget};

/// `Context::compile`, with an error that names the function, also where Cranelift panics.
pub fn compile(context: &mut Context, isa: &dyn TargetIsa) -> Result<()> {
    let compiled = catch_panic(
        || match context.compile(isa, &mut ControlPlane::default()) {
            Ok(_) => Ok(()),
            Err(error) => Err(anyhow!(pretty_error(error.func, error.inner))),
        },
    );
    let name = &context.func.name;
    (compiled.flatten()).with_context(|| format!("cannot compile {name} for {}", isa.triple()))
}

/// How CLIF spells `name` in `func`, and so how a [`Job`](crate::Job) knows it.
pub fn symbol_name(func: &Function, name: &ExternalName) -> String {
    name.display(Some(&func.params)).to_string()
}

/// Machine code, with its references still by name.
pub struct Code {
    bytes: Vec<u8>,
    alignment: u64,
    references: Vec<Reference>,
    traps: Vec<(u32, TrapCode, SourceLoc)>,
}

struct Reference {
    offset: u32,
    kind: Reloc,
    addend: i64,
    target: Target,
}

enum Target {
    Symbol(String),
    LibCall(LibCall),
    Offset(u32),
}

impl Code {
    /// Compiles `func` with stock Cranelift.
    pub fn compile(func: Function, isa: &dyn TargetIsa) -> Result<Code> {
        let mut context = Context::for_function(func);
        compile(&mut context, isa)?;
        let buffer = &context.compiled_code().expect("just compiled").buffer;
        let references = buffer.relocs().iter().map(|reloc| Reference {
            offset: reloc.offset,
            kind: reloc.kind,
            addend: reloc.addend,
            target: match &reloc.target {
                FinalizedRelocTarget::Func(offset) => Target::Offset(*offset),
                FinalizedRelocTarget::ExternalName(ExternalName::LibCall(call)) => {
                    Target::LibCall(*call)
                }
                FinalizedRelocTarget::ExternalName(name) => {
                    Target::Symbol(symbol_name(&context.func, name))
                }
            },
        });
        let spans = buffer.get_srclocs_sorted();
        let traps = buffer.traps().iter().map(|trap| {
            let span = spans.get(spans.partition_point(|span| span.end <= trap.offset));
            let span = span.filter(|span| span.start <= trap.offset);
            (
                trap.offset,
                trap.code,
                span.map(|span| span.loc).unwrap_or_default(),
            )
        });
        let least = u64::from(isa.function_alignment().preferred);
        Ok(Code {
            bytes: buffer.data().to_vec(),
            alignment: u64::from(buffer.alignment).max(least),
            references: references.collect(),
            traps: traps.collect(),
        })
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// An upper bound on the room that the code takes in a module, with padding and call veneers.
    pub fn room(&self) -> usize {
        self.bytes.len() + self.alignment as usize + 32 * self.references.len()
    }

    /// The names of the functions and data that the code refers to.
    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        self.references.iter().filter_map(|r| match &r.target {
            Target::Symbol(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The trap site at `offset` from the start of the code.
    pub fn trap_at(&self, offset: u64) -> Option<(TrapCode, SourceLoc)> {
        let site = self.traps.iter().find(|site| u64::from(site.0) == offset)?;
        Some((site.1, site.2))
    }

    /// Makes this the body of `id`. `resolve` is asked for each of [`Code::symbols`].
    pub fn define(
        &self,
        module: &mut dyn Module,
        id: FuncId,
        resolve: impl Fn(&mut dyn Module, &str) -> Result<ModuleRelocTarget>,
    ) -> Result<()> {
        let mut relocs = Vec::new();
        for &Reference {
            offset,
            kind,
            addend,
            ref target,
        } in &self.references
        {
            let name = match target {
                Target::Symbol(name) => resolve(module, name)?,
                Target::LibCall(call) => ModuleRelocTarget::LibCall(*call),
                Target::Offset(offset) => ModuleRelocTarget::FunctionOffset(id, *offset),
            };
            relocs.push(ModuleReloc {
                offset,
                kind,
                name,
                addend,
            });
        }
        Ok(module.define_function_bytes(id, self.alignment, &self.bytes, &relocs)?)
    }
}
