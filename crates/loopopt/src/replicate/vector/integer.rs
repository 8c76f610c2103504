//! Integer operations and masks, in the narrowest lanes that their ranges allow.

use super::resize::bits_for;
use super::{Id, Parts, Replicator, Want, int_lane, vector_of};
use crate::Reason;
use crate::form::{Def, Imm, Node, Op, Range};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, types};
use smallvec::smallvec;

impl Replicator<'_> {
    pub(super) fn ints(&mut self, id: Id, node: Node, bits: u32) -> Result<Parts, Reason> {
        self.vector(id, node, int_lane(bits))
    }

    /// The narrowest lanes in which `op` gives the right low bits. The bits of a sum or a product
    /// depend on no higher ones; those of a right shift or a comparison do.
    fn needs(&self, op: &Op, full: u32) -> u32 {
        use Opcode::*;
        let range = |i: usize| self.form.range(op.args[i]);
        let constant = || self.form.as_const(op.args[1]).is_some();
        match op.opcode {
            Iadd | Isub | Band | Bor | Bxor | Bnot | Ineg | Select | Bitselect | Uextend
            | Sextend | Ireduce | Icmp | Fcmp | Bmask => 8,
            Imul => [8, 16]
                .into_iter()
                .find(|&bits| self.has(Imul, int_lane(bits)))
                .unwrap_or(32),
            Ishl if constant() => 8,
            Ushr | Popcnt if range(0).lo < 0 => full,
            Ushr | Sshr if constant() => bits_for(range(0)),
            Popcnt => bits_for(range(0)),
            Smin | Smax | Umin | Umax => bits_for(range(0).hull(range(1))),
            Iabs => bits_for(range(0).hull(Range::new(-1, 0))),
            _ => full,
        }
    }

    /// The widest lanes that `node` comes from. To compute it in narrower ones would mean
    /// narrowing each operand instead of the one result.
    pub(super) fn floor(&mut self, node: Node) -> u32 {
        if !self.diverges(node) {
            return 8;
        } else if let Some(&bits) = self.lanes().floors.get(&node) {
            return bits;
        }
        let full = self.form.ty(node).bits();
        let bits = match self.form.def(node).clone() {
            Def::Affine(_) => 8,
            Def::Op(op)
                if self.form.ty(node).is_int() && !self.lanes().scans.contains_key(&node) =>
            {
                match (op.opcode, self.idiom(node)) {
                    (_, Some(idiom)) => idiom.bits(),
                    (Opcode::Icmp | Opcode::Fcmp, _) => return self.compare_bits(&op),
                    (Opcode::Select, _) => self
                        .floor(op.args[1])
                        .max(self.floor(op.args[2]))
                        .max(self.floor(op.args[0])),
                    _ => op.args.iter().fold(self.needs(&op, full), |bits, &arg| {
                        bits.max(self.floor(arg))
                    }),
                }
            }
            _ => full,
        };
        let bits = if self.form.is_bool(node) {
            bits
        } else {
            bits.min(full)
        };
        self.lanes_mut().floors.insert(node, bits);
        bits
    }

    /// The low `bits` of `node`, which `op` computes.
    pub(super) fn integer(
        &mut self,
        id: Id,
        node: Node,
        op: &Op,
        bits: u32,
    ) -> Result<Parts, Reason> {
        let (range, full) = (self.form.range(node), self.form.ty(node).bits());
        if let Some(idiom) = self.idiom(node) {
            let (parts, range) = self.build_idiom(id, idiom)?;
            return self.resize(parts, bits, range);
        } else if let Some(other) = self.respelt(op) {
            return self.ints(id, other, bits);
        } else if op.opcode == Opcode::Ireduce {
            return self.ints(id, op.args[0], bits);
        } else if self.is_truth(node) {
            let mask = self.mask(id, node, bits)?;
            return self.partwise(Opcode::Ineg, &[mask]);
        } else if let Some(parts) = self.extended_in_place(id, op, bits)? {
            return Ok(parts);
        } else if let Some(parts) = self.high_bits(id, op, bits)? {
            return Ok(parts);
        }
        let width = bits
            .min(bits_for(range))
            .max(self.floor(node))
            .max(self.needs(op, full))
            .min(full);
        if op.opcode == Opcode::Imul && !self.has(Opcode::Imul, int_lane(width)) {
            // Bytes are multiplied as halves.
            let [a, b] =
                [op.args[0], op.args[1]].map(|arg| self.form.resize(arg, types::I16, false));
            let product = self.form.binary(Opcode::Imul, a, b);
            let product = self.track(product);
            return if width == 8 {
                self.ints(id, product, 8)
            } else {
                Err(Reason::NoVectorForm(op.opcode, vector_of(int_lane(width))?))
            };
        }
        let paired = if op.opcode == Opcode::Iadd && width == 32 {
            self.paired_products(id, node)?
        } else {
            None
        };
        let parts = paired.map_or_else(|| self.operate(id, op, width, full), Ok)?;
        self.resize(parts, bits, range)
    }

    /// An extension of the low bits of a value that is in lanes of `bits` already.
    fn extended_in_place(&mut self, id: Id, op: &Op, bits: u32) -> Result<Option<Parts>, Reason> {
        if !matches!(op.opcode, Opcode::Uextend | Opcode::Sextend) {
            return Ok(None);
        }
        let kept = self.form.ty(op.args[0]).bits();
        let whole = self.form.args_of(op.args[0], Opcode::Ireduce);
        let Some([whole]) = whole.filter(|&[whole]| kept < bits && self.floor(whole) >= bits)
        else {
            return Ok(None);
        };
        let parts = self.ints(id, whole, bits)?;
        let extend = |&part: &Node| self.extend_low(part, kept, op.opcode == Opcode::Sextend);
        parts.iter().map(extend).collect::<Result<_, _>>().map(Some)
    }

    /// `bits` from the middle of a wider value, which need not be computed in full.
    fn high_bits(&mut self, id: Id, op: &Op, bits: u32) -> Result<Option<Parts>, Reason> {
        if !matches!(op.opcode, Opcode::Ushr | Opcode::Sshr) {
            return Ok(None);
        }
        let (x, full) = (op.args[0], self.form.ty(op.args[0]).bits());
        let Some(by) = self
            .form
            .as_const(op.args[1])
            .map(|by| by as u32 & (full - 1))
        else {
            return Ok(None);
        };
        let width = (bits + by).next_power_of_two();
        if width >= self.needs(op, full).min(full) || self.floor(x) > width {
            return Ok(None);
        }
        let shifted = self
            .ints(id, x, width)?
            .iter()
            .map(|&part| self.shift(Opcode::Ushr, part, by))
            .collect::<Result<_, _>>()?;
        self.narrow(shifted, bits, Range::unsigned(width - by))
            .map(Some)
    }

    /// `op`, whose type has `full` bits, in lanes of `width`.
    fn operate(&mut self, id: Id, op: &Op, width: u32, full: u32) -> Result<Parts, Reason> {
        use Opcode::*;
        let x = op.args[0];
        let (range, lane) = (self.form.range(x), int_lane(width));
        let opcode = match op.opcode {
            Uextend | Sextend => {
                let narrow = self.ints(id, x, width.min(self.form.ty(x).bits()))?;
                return self.widen(narrow, width, op.opcode == Sextend && range.lo < 0);
            }
            Select => return self.choose(id, op, lane),
            Bmask => return self.mask(id, x, width),
            Ishl | Ushr | Sshr if !self.diverges(op.args[1]) => {
                let opcode = if op.opcode == Sshr && range.lo >= 0 {
                    Ushr
                } else {
                    op.opcode
                };
                let by = match self
                    .form
                    .as_const(op.args[1])
                    .map(|by| by as u32 & (full - 1))
                {
                    Some(by) if by >= width && opcode != Sshr => {
                        return Ok(smallvec![self.lane_constants(lane, |_| 0)?; self.parts(width)]);
                    }
                    Some(by) => self.form.int(types::I32, by.min(width - 1).into()),
                    None => self.scalar(id, op.args[1]),
                };
                vector_of(self.form.ty(by))?;
                return self
                    .ints(id, x, width)?
                    .iter()
                    .map(|&part| self.lanewise(opcode, &[part, by]))
                    .collect();
            }
            Popcnt => {
                return self
                    .ints(id, x, width)?
                    .iter()
                    .map(|&part| self.count_bits(part))
                    .collect();
            }
            Bswap => {
                let size = width as usize / 8;
                let mask = std::array::from_fn(|i| (i / size * size + size - 1 - i % size) as u8);
                return self
                    .ints(id, x, width)?
                    .iter()
                    .map(|&part| self.shuffle(part, part, mask))
                    .collect();
            }
            Bitcast | FcvtToSintSat | FcvtToUintSat => return self.convert(id, op, lane),
            Smin | Smax
                if !range
                    .hull(self.form.range(op.args[1]))
                    .within(Range::signed(width)) =>
            {
                if op.opcode == Smin {
                    Umin
                } else {
                    Umax
                }
            }
            Iadd | Isub | Imul | Band | Bor | Bxor | Bnot | Ineg | Iabs | Smin | Smax | Umin
            | Umax | Bitselect => op.opcode,
            _ => return Err(Reason::NoVectorForm(op.opcode, vector_of(lane)?)),
        };
        let args = op
            .args
            .iter()
            .map(|&arg| self.ints(id, arg, width))
            .collect::<Result<Vec<_>, _>>()?;
        self.partwise(opcode, &args)
    }

    /// The ones in each lane, from those in each byte.
    fn count_bits(&mut self, vector: Node) -> Result<Node, Reason> {
        let bytes = self.cast(vector, types::I8X16);
        let mut counts = self.lanewise(Opcode::Popcnt, &[bytes])?;
        while self.form.ty(counts) != self.form.ty(vector) {
            counts = self.add_pairs(counts, false)?;
        }
        Ok(counts)
    }

    /// The `select` that `op` is, in lanes of type `lane`.
    pub(super) fn choose(
        &mut self,
        id: Id,
        op: &Op,
        lane: cranelift_codegen::ir::Type,
    ) -> Result<Parts, Reason> {
        let ty = vector_of(lane)?;
        let mask: Parts = self
            .mask(id, op.args[0], lane.bits())?
            .iter()
            .map(|&part| self.cast(part, ty))
            .collect();
        let (a, b) = (
            self.vector(id, op.args[1], lane)?,
            self.vector(id, op.args[2], lane)?,
        );
        match (
            self.form.as_const(op.args[1]),
            self.form.as_const(op.args[2]),
        ) {
            (_, Some(0)) => self.partwise(Opcode::Band, &[a, mask]),
            (Some(0), _) => {
                let inverse = self.partwise(Opcode::Bnot, &[mask])?;
                self.partwise(Opcode::Band, &[b, inverse])
            }
            _ => self.partwise(Opcode::Bitselect, &[mask, a, b]),
        }
    }

    /// Whether `node` is 0 or 1, and comes from comparisons.
    pub(super) fn is_truth(&self, node: Node) -> bool {
        let direct = |node| {
            self.form
                .as_op(self.form.condition(node))
                .is_some_and(|op| matches!(op.opcode, Opcode::Icmp | Opcode::Fcmp))
        };
        let joined = |op: &Op| {
            matches!(op.opcode, Opcode::Band | Opcode::Bor | Opcode::Bxor)
                && op.args.iter().all(|&a| self.form.is_bool(a))
                && op.args.iter().any(|&a| direct(a))
        };
        self.form.is_bool(node)
            && (direct(node)
                || self
                    .form
                    .as_op(self.form.condition(node))
                    .is_some_and(joined))
    }

    /// The lanes in which the comparison `op` is made.
    fn compare_bits(&mut self, op: &Op) -> u32 {
        let (a, b) = (op.args[0], op.args[1]);
        let range = self.form.range(a).hull(self.form.range(b));
        bits_for(range)
            .max(self.floor(a))
            .max(self.floor(b))
            .min(self.form.ty(a).bits())
    }

    /// All ones where `node` is not zero, in lanes of `bits`.
    pub(super) fn mask(&mut self, id: Id, node: Node, bits: u32) -> Result<Parts, Reason> {
        let node = self.form.condition(node);
        vector_of(self.form.ty(node))?;
        self.memoised(id, (node, Want::Mask(int_lane(bits))), |this| {
            if !this.diverges(node) {
                let cond = this.scalar(id, node);
                let ones = this.form.apply(Opcode::Bmask, int_lane(bits), &[cond]);
                return Ok(smallvec![this.splat(ones)?; this.parts(bits)]);
            }
            if let Some((IntCC::Equal, truth, zero)) = this.form.comparison(node)
                && this.form.as_const(zero) == Some(0)
                && this.is_truth(truth)
            {
                let opposite = this.mask(id, truth, bits)?;
                return this.partwise(Opcode::Bnot, &[opposite]);
            }
            let op = match this
                .form
                .as_op(node)
                .filter(|_| this.is_truth(node))
                .cloned()
            {
                Some(op) => op,
                None => Op::new(
                    Opcode::Icmp,
                    Imm::Int(IntCC::NotEqual),
                    &[node, this.form.int(this.form.ty(node), 0)],
                ),
            };
            let parts = if matches!(op.opcode, Opcode::Icmp | Opcode::Fcmp) {
                this.compare(id, op)?
            } else {
                let width = this.floor(node);
                let args = [
                    this.mask(id, op.args[0], width)?,
                    this.mask(id, op.args[1], width)?,
                ];
                this.partwise(op.opcode, &args)?
            };
            this.resize(parts, bits, Range::new(-1, 0))
        })
    }

    fn compare(&mut self, id: Id, mut op: Op) -> Result<Parts, Reason> {
        let (a, b) = (op.args[0], op.args[1]);
        let mut lane = self.form.ty(a);
        vector_of(lane)?;
        if let Imm::Int(cc) = op.imm {
            lane = int_lane(self.compare_bits(&op));
            // Values that fit only as unsigned numbers are not negative. Those that fit as signed
            // ones keep their order either way.
            let range = self.form.range(a).hull(self.form.range(b));
            if !range.within(Range::signed(lane.bits())) {
                op.imm = Imm::Int(cc.unsigned());
            }
        }
        let (a, b, ty) = (
            self.vector(id, a, lane)?,
            self.vector(id, b, lane)?,
            vector_of(lane)?.as_int(),
        );
        a.iter()
            .zip(&b)
            .map(|(&a, &b)| match op.imm {
                Imm::Float(cc) => self.compare_floats(cc, a, b),
                _ => self.checked(Op::new(op.opcode, op.imm, &[a, b]), ty),
            })
            .collect()
    }
}
