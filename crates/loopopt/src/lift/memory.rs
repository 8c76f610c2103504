//! Lifts loads and stores: their addresses, Spectre guards and accessibility, and hoists the
//! invariant loads.

use super::Lifter;
use crate::form::{Access, Affine, Def, Imm, Item, Node, Range, Spectre};
use crate::memory::may_alias;
use crate::{Extent, Reason, Transform};
use clif_scev::Kind;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, MemFlagsData, Opcode, Type, Value, types};
use smallvec::SmallVec;

/// The type in memory of an extending load or a truncating store, and whether it is signed.
pub(crate) fn narrow_access(opcode: Opcode) -> Option<(Type, bool)> {
    use Opcode::*;
    let ty = match opcode {
        Uload8 | Sload8 | Istore8 => types::I8,
        Uload16 | Sload16 | Istore16 => types::I16,
        Uload32 | Sload32 | Istore32 => types::I32,
        _ => return None,
    };
    Some((ty, matches!(opcode, Sload8 | Sload16 | Sload32)))
}

/// `flags` without the promise that holds only for the original's address.
fn unmovable(flags: MemFlagsData) -> MemFlagsData {
    if flags.can_move() {
        crate::form::copy_flags(flags, flags.aligned())
    } else {
        flags
    }
}

impl Lifter<'_, '_> {
    pub(super) fn store(
        &mut self,
        inst: Inst,
        args: &[Node],
        items: &mut Vec<Item>,
    ) -> Result<(), Reason> {
        let narrow = narrow_access(self.cx.func.dfg.insts[inst].opcode());
        let value = narrow.map_or(args[0], |(ty, _)| self.nest.form.resize(args[0], ty, false));
        let access = self.access(inst, args[1], self.nest.form.ty(value))?;
        items.push(Item::Store { value, access });
        self.has_effect = true;
        self.stores.push(access);
        self.certain &= !access.faults;
        Ok(())
    }

    pub(super) fn load(
        &mut self,
        inst: Inst,
        addr: Node,
        items: &mut Vec<Item>,
    ) -> Result<Node, Reason> {
        let dfg = &self.cx.func.dfg;
        let (opcode, ty) = (
            dfg.insts[inst].opcode(),
            dfg.value_type(dfg.first_result(inst)),
        );
        let (loaded, signed) = match narrow_access(opcode) {
            Some(narrow) => narrow,
            None if opcode == Opcode::Load => (ty, false),
            None => return Err(self.blame(inst)),
        };
        let access = self.access(inst, addr, loaded)?;
        self.nest.reenters |= self.cx.embedder.is_poll(self.cx.func, inst);
        let result = match self.constant_load(&access) {
            Some(constant) => constant,
            None => match self.hoist(access)? {
                Some(hoisted) => hoisted,
                None => {
                    let result = self.nest.form.result(loaded, self.open);
                    items.push(Item::Load { result, access });
                    self.has_effect |= access.volatile;
                    self.certain &= !access.faults;
                    result
                }
            },
        };
        Ok(if loaded == ty {
            result
        } else {
            self.nest.form.resize(result, ty, signed)
        })
    }

    /// Moves an invariant load to the guard, on the assumption that no store changes it.
    fn hoist(&mut self, access: Access) -> Result<Option<Node>, Reason> {
        let func = self.cx.func;
        // Once the root is unrolled all its addresses are invariant, but most loads gain nothing.
        let pointer = func.dfg.resolve_aliases(func.dfg.inst_args(access.inst)[0]);
        let is_stream = self.options.unroll_root
            && self
                .block_of(pointer)
                .is_some_and(|block| self.cx.loops.contains(self.root, block));
        if self.nest.form.varies(access.addr) != 0
            || is_stream
            || access.volatile
            || self.options.pinned.contains(&access.inst)
            || !self.cx.config.allows(Transform::Hoist)
        {
            return Ok(None);
        }
        let same = |(_, other): &&(Node, Access)| other.same_place(&access);
        let (hoisted, length) = (
            self.nest.hoisted.iter().find(same),
            self.lengths.iter().find(same),
        );
        let anywhere = self.cx.embedder.always_accessible(func, access.inst)
            || func.dfg.insts[access.inst]
                .memflags_data(&func.dfg)
                .is_some_and(|f| f.can_move() && f.notrap());

        let result = match hoisted.or(length) {
            Some(&(result, _)) => result,
            None => {
                let result = self.nest.form.result(access.ty, 0);
                let load = Item::Load { result, access };
                // A lone copy's address may be fixed only because it is the first iteration's.
                if self.between_segments() {
                    return Ok(None);
                } else if !self.tentative && anywhere && self.is_verbatim(&access) {
                    self.nest.guard.hoist(load);
                } else if !self.tentative
                    && (self.certain || access.speculable)
                    && !(access.faults && self.has_effect)
                {
                    let open_exits = if access.speculable {
                        &[]
                    } else {
                        &self.open_exits[..]
                    };
                    self.nest
                        .guard
                        .hoist_reached(&mut self.nest.form, load, open_exits)?;
                } else if self.in_inner() && access.ty.is_int() && !access.faults {
                    // It may be a bound, which a fast loop of the inner loop alone could hoist.
                    return Err(Reason::IrregularNest);
                } else {
                    return Ok(None);
                }
                result
            }
        };
        let form = &self.nest.form;
        self.tentative |= self
            .stores
            .iter()
            .any(|store| may_alias(form, store, &access));
        self.nest.hoisted.push((result, access));
        self.nest.transforms.insert(Transform::Hoist);
        Ok(Some(result))
    }

    /// Whether `load` is at the original's address whatever the guard says: a value plus a constant.
    fn is_verbatim(&mut self, load: &Access) -> bool {
        let form = &mut self.nest.form;
        let Some(addr) = form.affine(load.addr) else {
            return false;
        };
        let base = form.exprs.split_constant(addr.base).0;
        let is_leaf = |&node: &Node| matches!(form.def(node), Def::Outer(_) | Def::Result);
        let Some(base) = form.symbol_node(base).filter(is_leaf) else {
            return false;
        };
        let dfg = &self.cx.func.dfg;
        let pointer = |load: Inst| dfg.resolve_aliases(dfg.inst_args(load)[0]);
        let is_outer = |value| matches!(self.values.get(&value).map(|&n| self.nest.form.def(n)), Some(&Def::Outer(v)) if v == value);
        // The original names a value from before the nest, or loads the pointer through one.
        let named = pointer(load.inst);
        let through = dfg
            .value_def(named)
            .inst()
            .filter(|&inst| dfg.insts[inst].opcode() == Opcode::Load);
        let is_named = self.values.get(&named) == Some(&base)
            && (is_outer(named) || through.is_some_and(|inst| is_outer(pointer(inst))));
        let assumes = self.nest.transforms.contains(Transform::Version)
            || self.nest.fragile
            || self.fusion.is_some();
        is_named || !assumes
    }

    fn access(&mut self, inst: Inst, pointer: Node, ty: Type) -> Result<Access, Reason> {
        let (func, embedder) = (self.cx.func, self.cx.embedder);
        let data = func.dfg.insts[inst];
        let flags = data
            .memflags_data(&func.dfg)
            .ok_or_else(|| self.blame(inst))?;
        let offset = data.load_store_offset().unwrap_or(0).into();
        let (pointer, spectre) = self
            .see_through_spectre(pointer, offset, ty)
            .ok_or_else(|| self.blame(inst))?;
        let addr = self.nest.form.binary_imm(Opcode::Iadd, pointer, offset);
        let faults = !flags.notrap() && !embedder.never_faults(func, inst);
        let speculable =
            (faults || !self.certain) && self.require_accessible(inst, addr, ty).is_some();
        self.accesses += 1;
        let volatile = embedder.is_volatile(func, inst);
        Ok(Access {
            id: self.accesses - 1,
            inst,
            addr,
            ty,
            flags: unmovable(flags),
            faults: faults && !speculable,
            speculable,
            volatile,
            spectre,
        })
    }

    /// The pointer behind a Spectre guard that the loop's guard can prove to pass. `None` if the
    /// fast loop could not tie the condition to the address.
    fn see_through_spectre(
        &mut self,
        pointer: Node,
        offset: i64,
        ty: Type,
    ) -> Option<(Node, Option<Spectre>)> {
        let form = &mut self.nest.form;
        let Some([cond, a, b]) = form.args_of(pointer, Opcode::SelectSpectreGuard) else {
            return Some((pointer, None));
        };
        let null_if = form.as_const(a) == Some(0);
        let (null, inner) = if null_if { (a, b) } else { (b, a) };
        let Some(address) = form.affine(inner) else {
            return Some((pointer, None));
        };
        if address.is_invariant() && form.comparison(form.condition(cond)).is_none() {
            return Some((pointer, None));
        }
        (form.as_const(null) == Some(0)
            && (0..=Spectre::REACH - i64::from(ty.bytes())).contains(&offset))
        .then_some(())?;
        let cond = form.condition(cond);
        let (cc, index, bound) = match self.affine_comparison(cond, null_if)? {
            (cc @ (IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual), a, b) => {
                (cc, a, b)
            }
            (cc @ (IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual), a, b) => {
                (cc.swap_args(), b, a)
            }
            _ => return None,
        };
        bound.is_invariant().then_some(())?;
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let margin = guard.margin(form, cc.complement(), &index, &bound)?;
        guard.require(form, margin);
        let index = guard.widen(form, &index, false)?;
        let x = &mut form.exprs;
        let bound = x.zext(bound.base, types::I64);
        let (scale, base) = [1, 2, 4, 8, 16].into_iter().find_map(|scale| {
            let scaled = index.scale(x, scale);
            let base = address.sub(x, &scaled);
            // An extension left in the base would be a part of the index that nothing checks.
            let clean = x
                .terms(base.base)
                .all(|(_, term)| !matches!(x.kind(term), Kind::Zext(_) | Kind::Sext(_)));
            (base.is_invariant() && clean).then_some((scale, base))
        })?;
        let removes = self.cx.config.allows(Transform::RemoveChecks);
        self.nest
            .transforms
            .extend(removes.then_some(Transform::RemoveChecks));
        let (index, bound, base) = (form.node(index), form.invariant(bound), form.node(base));
        Some((
            inner,
            Some(Spectre {
                cc,
                index,
                bound,
                base,
                scale,
            }),
        ))
    }

    /// Makes the guard test that an access at `addr` stays in a stack slot or in a memory that the
    /// embedder knows.
    fn require_accessible(&mut self, inst: Inst, addr: Node, ty: Type) -> Option<()> {
        let address = self.nest.form.affine(addr)?;
        let form = &self.nest.form;
        let bases: SmallVec<[_; 4]> = form
            .exprs
            .terms(address.base)
            .filter(|term| term.0 == 1)
            .filter_map(|term| Some((term.1, form.symbol_node(term.1)?)))
            .collect();
        let (base, length) = bases
            .into_iter()
            .find_map(|(base, node)| Some((base, self.length(inst, node)?)))?;
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let index = address.sub(&mut form.exprs, &Affine::invariant(base));
        let length = form.affine(length)?;
        let mark = guard.mark();
        let margin = guard.widen(form, &index, false).and_then(|index| {
            let room = guard
                .widen(form, &length, false)?
                .sub(&mut form.exprs, &index);
            Some(room.offset(&mut form.exprs, -i64::from(ty.bytes())))
        });
        match margin.filter(|margin| guard.range(form, margin.base).hi >= 0) {
            Some(margin) => guard.require(form, margin),
            None => return (guard.rollback(mark), None).1,
        }
        Some(())
    }

    /// How many bytes are accessible from `base` on, as an `i64`.
    fn length(&mut self, inst: Inst, base: Node) -> Option<Node> {
        let func = self.cx.func;
        let extent = match self.nest.form.def(base) {
            Def::Op(op) if let Imm::Slot(slot) = op.imm => {
                Extent::Bytes(func.sized_stack_slots[slot].size.into())
            }
            _ => self.cx.embedder.extent(func, self.original_value(base)?)?,
        };
        match extent {
            Extent::Bytes(bytes) => Some(self.nest.form.int(types::I64, bytes.min(1 << 48) as i64)),
            Extent::Value(length) => {
                let length = self.invariant_value(length)?;
                Some(self.nest.form.resize(length, types::I64, false))
            }
            Extent::Loaded {
                address,
                offset,
                flags,
                at_most,
            } => {
                let address = self.invariant_value(address)?;
                let addr = self
                    .nest
                    .form
                    .binary_imm(Opcode::Iadd, address, offset.into());
                let mut loaded = self.lengths.iter().chain(&self.nest.hoisted);
                let result =
                    match loaded.find(|(_, load)| load.addr == addr && load.ty == types::I64) {
                        Some(&(result, _)) => result,
                        None => {
                            let (result, flags) = (
                                self.nest.form.result(types::I64, 0),
                                unmovable(func.dfg.mem_flags[flags]),
                            );
                            let access = Access {
                                id: 0,
                                inst,
                                addr,
                                ty: types::I64,
                                flags,
                                faults: false,
                                speculable: true,
                                volatile: false,
                                spectre: None,
                            };
                            self.nest.guard.hoist(Item::Load { result, access });
                            self.lengths.push((result, access));
                            result
                        }
                    };
                if at_most <= i64::MAX as u64 {
                    self.nest.form.narrow(result, Range::new(0, at_most));
                }
                Some(result)
            }
        }
    }

    /// The value of the original that the leaf `node` stands for.
    fn original_value(&self, node: Node) -> Option<Value> {
        let dfg = &self.cx.func.dfg;
        match *self.nest.form.def(node) {
            Def::Outer(value) => Some(value),
            Def::Op(_) => self.nest.known.iter().find(|k| k.0 == node).map(|k| k.1),
            _ => self
                .nest
                .hoisted
                .iter()
                .find(|h| h.0 == node)
                .map(|h| dfg.first_result(h.1.inst)),
        }
    }

    /// The node for a value that the embedder names, if it is an invariant integer at hand.
    fn invariant_value(&mut self, value: Value) -> Option<Node> {
        let value = self.cx.func.dfg.resolve_aliases(value);
        let node = (self.may_name(value) || self.values.contains_key(&value))
            .then(|| self.value(value))?;
        self.nest
            .form
            .affine(node)
            .filter(Affine::is_invariant)
            .map(|_| node)
    }
}
