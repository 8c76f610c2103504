//! Single vector operations, each checked against the target's description.

use super::{Parts, Replicator, vector_of};
use crate::Reason;
use crate::form::{Imm, Node, Op};
use cranelift_codegen::ir::{Endianness, MemFlagsData, Opcode, Type, types};
use smallvec::SmallVec;

impl Replicator<'_> {
    pub(super) fn checked(&mut self, op: Op, ty: Type) -> Result<Node, Reason> {
        match self.target.op_cost(self.form, &op, ty) {
            Some(_) => Ok(self.form.op(op, ty)),
            None => Err(Reason::NoVectorForm(op.opcode, ty)),
        }
    }

    pub(super) fn make(&mut self, opcode: Opcode, ty: Type, args: &[Node]) -> Result<Node, Reason> {
        self.checked(Op::new(opcode, Imm::None, args), ty)
    }

    pub(super) fn has(&self, opcode: Opcode, lane: Type) -> bool {
        vector_of(lane).is_ok_and(|ty| self.target.vector_cost(opcode, ty).is_some())
    }

    /// An operation whose result has the type of its first operand.
    pub(in crate::replicate) fn lanewise(
        &mut self,
        opcode: Opcode,
        args: &[Node],
    ) -> Result<Node, Reason> {
        self.make(opcode, self.form.ty(args[0]), args)
    }

    /// [`Replicator::lanewise`] on each part.
    pub(super) fn partwise(&mut self, opcode: Opcode, args: &[Parts]) -> Result<Parts, Reason> {
        let column = |i: usize| {
            args.iter()
                .map(|parts| parts[i])
                .collect::<SmallVec<[Node; 3]>>()
        };
        (0..args[0].len())
            .map(|i| self.lanewise(opcode, &column(i)))
            .collect()
    }

    /// The conversion `opcode` of each part to `ty`.
    pub(super) fn each_part(
        &mut self,
        opcode: Opcode,
        ty: Type,
        parts: &[Node],
    ) -> Result<Parts, Reason> {
        parts
            .iter()
            .map(|&part| self.make(opcode, ty, &[part]))
            .collect()
    }

    pub(super) fn shift(&mut self, opcode: Opcode, vector: Node, by: u32) -> Result<Node, Reason> {
        let by = self.form.int(types::I32, by.into());
        self.lanewise(opcode, &[vector, by])
    }

    /// The same bits as another type.
    pub(super) fn cast(&mut self, mut node: Node, ty: Type) -> Node {
        if let Some([inner]) = self
            .form
            .args_of(node, Opcode::Bitcast)
            .filter(|&[inner]| self.form.ty(inner).is_vector())
        {
            node = inner;
        }
        if self.form.ty(node) == ty {
            return node;
        }
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        self.form
            .op(Op::new(Opcode::Bitcast, Imm::Flags(flags), &[node]), ty)
    }

    pub(in crate::replicate) fn splat(&mut self, scalar: Node) -> Result<Node, Reason> {
        let lane = self.form.ty(scalar);
        match self.form.as_const(scalar) {
            Some(c) => self.lane_constants(lane, |_| c),
            None => self.make(Opcode::Splat, vector_of(lane)?, &[scalar]),
        }
    }

    /// A vector with `scalar` in its first lane. Not every target can move a narrow one alone.
    pub(super) fn first_lane(&mut self, scalar: Node) -> Result<Node, Reason> {
        let lane = self.form.ty(scalar);
        let opcode = if lane.bits() < 32 {
            Opcode::Splat
        } else {
            Opcode::ScalarToVector
        };
        self.make(opcode, vector_of(lane)?, &[scalar])
    }

    pub(in crate::replicate) fn lane_constants(
        &mut self,
        lane: Type,
        value: impl Fn(usize) -> i64,
    ) -> Result<Node, Reason> {
        let size = lane.bytes() as usize;
        let bytes = std::array::from_fn(|i| value(i / size).to_le_bytes()[i % size]);
        self.checked(
            Op::new(Opcode::Vconst, Imm::Bytes(bytes), &[]),
            vector_of(lane)?,
        )
    }

    /// The bytes of `a` and `b` that `mask` names, with the type of `a`.
    pub(super) fn shuffle(&mut self, a: Node, b: Node, mask: [u8; 16]) -> Result<Node, Reason> {
        if mask
            .iter()
            .enumerate()
            .all(|(i, &byte)| usize::from(byte) == i)
        {
            return Ok(a);
        }
        let args = [self.cast(a, types::I8X16), self.cast(b, types::I8X16)];
        let bytes = self.checked(
            Op::new(Opcode::Shuffle, Imm::Bytes(mask), &args),
            types::I8X16,
        )?;
        Ok(self.cast(bytes, self.form.ty(a)))
    }

    pub(in crate::replicate) fn insert(
        &mut self,
        vector: Node,
        scalar: Node,
        lane: u32,
    ) -> Result<Node, Reason> {
        self.checked(
            Op::new(Opcode::Insertlane, Imm::Lane(lane as u8), &[vector, scalar]),
            self.form.ty(vector),
        )
    }

    pub(super) fn extract(&mut self, vector: Node, lane: u32) -> Result<Node, Reason> {
        self.checked(
            Op::new(Opcode::Extractlane, Imm::Lane(lane as u8), &[vector]),
            self.form.ty(vector).lane_type(),
        )
    }

    /// The last lane in use of the last part of a value.
    pub(in crate::replicate) fn last_lane(&mut self, part: Node) -> Result<Node, Reason> {
        self.extract(
            part,
            self.form.ty(part).lane_count().min(self.lanes().count) - 1,
        )
    }
}
