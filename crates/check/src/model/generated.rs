//! The model of a generated function, with its host, its table and its two buffers.

use super::{Buffer, Observer, Program, Role, Run, Start};
use crate::context::HOST;
use crate::subject::{Addresses, Input, Subject};
use clif_loopopt_exec::Data;
use cranelift_codegen::ir::Function;

/// A generated function made ready to run many times.
pub struct Model {
    pub program: Program,
    at: Addresses,
}

impl Model {
    /// The model of `func`, which is `subject`'s function or what the pass made of it.
    pub fn new(subject: &Subject, func: &Function, at: Addresses) -> Model {
        let host = (!func.dfg.ext_funcs.is_empty()).then(|| &*HOST);
        let table = Data {
            name: "%table".into(),
            bytes: subject.facts.table.clone(),
        };
        Model {
            program: Program::new([func].into_iter().chain(host), &[table], &subject.facts),
            at,
        }
    }

    /// The data buffer comes first, so that an offset in it is an index into the model's memory.
    pub fn start<'a>(&self, input: &'a Input) -> Start<'a> {
        let Addresses { context, data, .. } = self.at;
        let args = [context].into_iter().chain(input.args.iter().copied());
        let buffers = [(data, &input.data[..]), (context, &input.context[..])];
        let buffers = buffers.map(|(address, bytes)| Buffer {
            address,
            bytes,
            is_context: address == context,
        });
        Start {
            args: args.map(u128::from).collect(),
            buffers: buffers.into(),
            page_size: self.at.page_size,
        }
    }

    /// Runs for about `limit` instructions at most.
    pub fn run(
        &self,
        input: &Input,
        role: Role,
        limit: usize,
        observer: &mut impl Observer,
    ) -> Run {
        self.program.run(&self.start(input), role, limit, observer)
    }
}
