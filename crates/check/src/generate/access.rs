//! Generates arrays, their checks, and the patterns in which loops access them.

use super::{Generator, INTEGERS};
use crate::ast::{
    Access, Addressing, Array, Claims, Expr, Failure, Heap, Home, Op, Regions, Role, Strongest,
    Test,
};
use crate::context::{ARRAYS, Cell};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{I8, I32, I64};

/// How one front end treats all its arrays.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    pub check: Option<(Test, Failure)>,
    pub may_trap: bool,
    pub aligned: bool,
    /// Bases and lengths are loaded from the context at each access.
    reloaded: bool,
    vouched: bool,
    /// Bases are formed from differences of pointers.
    pub rebased: bool,
}

impl Generator<'_> {
    pub(super) fn choose_memory(&mut self) {
        self.habits = self.new_habits();
        let heap = self.dice.percent(25).then(|| {
            let test = self
                .dice
                .pick(&[Test::Room, Test::Room, Test::Loose, Test::End]);
            let failure = self.dice.pick(&[
                Failure::Spectre,
                Failure::Spectre,
                Failure::Trapnz,
                Failure::BranchToCall,
            ]);
            // No guard region is large enough for 64-bit indices.
            let index = self.dice.pick(&[I32, I32, I32, I32, I64]);
            Heap {
                index,
                check: (index == I64 || self.dice.percent(55)).then_some((test, failure)),
                pinned: self.dice.flip(),
                fixed: self.dice.percent(20),
                vouched: self.dice.percent(90),
            }
        });
        let volatile = self.wild() && self.dice.percent(15);
        let strongest = self.dice.percent(30).then(|| Strongest {
            aligned: self.dice.percent(80),
            notrap: self.dice.percent(50),
            readonly: self.dice.percent(80),
            can_move: self.dice.percent(50),
            regions: self.dice.percent(40),
            without_region: self.dice.pick(&[0, 0, 0, 30]),
        });
        let memory = &mut self.program.memory;
        memory.strongest = strongest.unwrap_or_default();
        memory.heap = heap;
        memory.volatile = volatile;
        memory.regions = self.dice.pick(&[
            Regions::None,
            Regions::None,
            Regions::Shared,
            Regions::Shared,
            Regions::Distinct,
        ]);
        memory.never_faults = heap.is_none() && self.habits.may_trap && self.dice.percent(40);
        memory.describes_context = self.dice.percent(70);
        if let Some(heap) = heap {
            self.counter = heap.index;
            if self.dice.percent(90) {
                memory.regions = Regions::Shared;
            }
        }
    }

    fn new_habits(&mut self) -> Habits {
        let test = self.dice.pick(&[
            Test::Below,
            Test::Below,
            Test::Below,
            Test::Room,
            Test::End,
            Test::Signed,
        ]);
        let failure = if self.dice.percent(12) {
            Failure::Spectre
        } else {
            self.failure()
        };
        let check = self.dice.percent(45).then_some((test, failure));
        let may_trap = self.dice.percent(20) || (check.is_some() && failure == Failure::Spectre);
        Habits {
            check,
            may_trap,
            aligned: self.dice.percent(20),
            reloaded: self.dice.percent(15),
            vouched: self.dice.percent(if may_trap { 60 } else { 15 }),
            rebased: self.dice.percent(3),
        }
    }

    pub(super) fn failure(&mut self) -> Failure {
        use Failure::*;
        self.dice.pick(&[
            Trapz,
            Trapz,
            Trapnz,
            Trapnz,
            BranchToTrap,
            BranchToTrap,
            BranchToCall,
            Return,
        ])
    }

    /// An array of `element`s: often a new one.
    pub(super) fn array(&mut self, element: Type, written: bool) -> usize {
        let usable = |a: &Array| !(written && (a.readonly || a.home == Home::Table));
        let arrays = &self.program.arrays;
        let same: Vec<_> = (0..arrays.len())
            .filter(|&a| usable(&arrays[a]) && arrays[a].element == element)
            .collect();
        if !same.is_empty() && self.dice.percent(15 + 15 * arrays.len()) {
            return self.dice.pick(&same);
        }
        let array = self.new_array(element);
        let unshared = self.program.memory.regions == Regions::Distinct;
        self.program.arrays[array].readonly = !written && unshared && self.dice.percent(30);
        array
    }

    pub(super) fn new_array(&mut self, element: Type) -> usize {
        let id = self.program.arrays.len();
        let habits = if self.wild() {
            self.new_habits()
        } else {
            self.habits
        };
        let in_heap = self.program.memory.heap.is_some();
        let reloaded = habits.reloaded && id < ARRAYS;
        let home = if in_heap {
            Home::Heap(self.param(self.program.memory.word(), Role::Base(id)))
        } else if reloaded {
            Home::Pointer(Expr::cell(Cell::Base(id)))
        } else {
            let base = self.param(I64, Role::Base(id));
            if habits.vouched {
                self.param(I64, Role::Extent(id));
            }
            Home::Pointer(if habits.rebased {
                self.rebased(base)
            } else {
                base
            })
        };
        let check = habits.check.filter(|_| !in_heap);
        let length = match check {
            None => Expr::constant(I64, 0),
            Some(_) if reloaded => Expr::cell(Cell::Length(id)).cast(self.counter, false),
            Some(_) if self.dice.percent(8) => {
                Expr::constant(self.counter, self.dice.range(40, 200))
            }
            Some(_) => self.param(self.counter, Role::Length(id)),
        };
        self.program.arrays.push(Array {
            element,
            home,
            check,
            length,
            notrap: !habits.may_trap && !in_heap,
            aligned: habits.aligned && !in_heap,
            readonly: false,
            holds_indices: false,
        });
        id
    }

    /// An array of `length` known elements, in a stack slot or in read-only data.
    pub(super) fn table(&mut self, element: Type, length: i64) -> usize {
        let in_slot = !self.program.memory.table.is_empty() || self.dice.flip();
        self.table_in(in_slot, element, length)
    }

    /// A program has at most one table that is not in a slot.
    pub(super) fn table_in(&mut self, in_slot: bool, element: Type, length: i64) -> usize {
        let mut contents = Vec::new();
        for _ in 0..length {
            let small = element.is_int() && self.dice.percent(70);
            contents.push(if small {
                self.dice.range(-1, 2) as u64
            } else {
                self.dice.datum(element)
            });
        }
        let home = if !in_slot {
            let bytes = contents
                .iter()
                .flat_map(|c| c.to_le_bytes().into_iter().take(element.bytes() as usize));
            self.program.memory.table = bytes.collect();
            Home::Table
        } else {
            let entry = |bits| {
                if self.wild() {
                    self.invariant(element)
                } else {
                    Expr::constant(element, bits as i64)
                }
            };
            Home::Stack(contents.into_iter().map(entry).collect())
        };
        let check = self
            .habits
            .check
            .filter(|&(_, failure)| failure != Failure::Spectre);
        self.program.arrays.push(Array {
            element,
            readonly: home == Home::Table && self.dice.flip(),
            home,
            check,
            length: Expr::constant(self.counter, length),
            notrap: self.dice.percent(80),
            aligned: false,
            holds_indices: false,
        });
        self.program.arrays.len() - 1
    }

    /// `array[index + displacement]`.
    pub(super) fn element(&mut self, array: usize, index: Expr, displacement: i64) -> Expr {
        let signed = self.levels.last().is_some_and(|level| level.signed);
        let addressing = if signed {
            Addressing::Signed
        } else {
            Addressing::Unsigned
        };
        let (index, displacement) = match self.dice.flip() {
            true => (index.plus(displacement), 0),
            false => (index, displacement as i32),
        };
        self.access(array, addressing, index, displacement)
    }

    /// An element of `array`, `displacement` after the one that `pointer` points to.
    pub(super) fn through(&self, array: usize, pointer: Expr, displacement: i64) -> Expr {
        self.access(array, Addressing::Pointer, pointer, displacement as i32)
    }

    fn access(&self, array: usize, addressing: Addressing, at: Expr, displacement: i32) -> Expr {
        let access = Access {
            array,
            addressing,
            displacement,
            claims: Claims::default(),
        };
        Expr::new(self.program.arrays[array].element, Op::Load(access), [at])
    }

    /// What a pointer into `array` starts as.
    pub(super) fn base(&self, array: usize) -> Expr {
        let ty = match self.program.arrays[array].home {
            Home::Heap(_) => self.program.memory.word(),
            _ => I64,
        };
        Expr::new(ty, Op::Base(array), [])
    }

    /// `array[i + displacement]` for the innermost index, or the same through a pointer.
    pub(super) fn unit_stride(&mut self, array: usize, displacement: i64) -> Expr {
        let level = self.level();
        let index = level.index.get();
        let Some(walkers) = &level.walkers else {
            return self.element(array, index, displacement);
        };
        let known = walkers
            .iter()
            .find(|(a, _)| *a == array)
            .map(|&(_, pointer)| pointer);
        let (element, base) = (self.program.arrays[array].element, self.base(array));
        let pointer = known.unwrap_or_else(|| {
            let pointer = self.var(base.ty);
            let level = self.level();
            level.before.push(pointer.set(base));
            level
                .after_each
                .push(pointer.set(pointer.get().plus(element.bytes().into())));
            level.walkers.get_or_insert_default().push((array, pointer));
            pointer
        });
        self.through(array, pointer.get(), displacement)
    }

    /// A place of type `ty` to load from or store to.
    pub(super) fn place(&mut self, ty: Type, written: bool) -> Expr {
        let array = self.array(ty, written);
        if self.levels.len() > 1 && self.dice.percent(70) {
            return self.nest_element(array);
        }
        let displacement = if self.dice.percent(12) {
            self.dice.range(-2, 5)
        } else {
            0
        };
        if !self.wild() && self.dice.percent(94) {
            return self.unit_stride(array, displacement);
        }
        let index = self.irregular_index();
        self.element(array, index, displacement)
    }

    pub(super) fn irregular_index(&mut self) -> Expr {
        let (i, count) = (self.level().index.get(), self.level().count.clone());
        let ty = i.ty;
        match self.dice.below(14) {
            0..3 => count.plus(-1).binary(Isub, i),
            3..5 => i.with(Imul, self.dice.pick(&[2, 2, 3, 4, -1, -2])),
            5 => i.binary(Imul, self.param(ty, Role::Between(-2, 4))),
            6 => i.binary(Iadd, self.param(ty, Role::Between(-9, 9))),
            7 => i.binary(Iadd, self.param(ty, Role::Start)),
            8 => self.param(ty, Role::Between(0, 20)),
            9 => i.binary(
                self.dice.pick(&[Urem, Srem, Udiv, Sdiv]),
                self.param(ty, Role::Divisor),
            ),
            10 => i.with(
                self.dice.pick(&[Band, Ushr, Bxor, Bor, Urem, Umin, Smax]),
                self.dice.pick(&[1, 3, 7]),
            ),
            11 => i.plus(self.dice.range(0, 250)).cast(I8, false),
            _ => {
                let element = self.dice.pick(&INTEGERS);
                let indices = self.new_array(element);
                self.program.arrays[indices].holds_indices = true;
                let index = self.unit_stride(indices, 0);
                if self.dice.flip() {
                    index.with(Band, 63)
                } else {
                    index
                }
            }
        }
    }
}
