//! What the pass is told about Wasmtime's functions.

use crate::copy_module;
use clif_loopopt::{Embedder, Extent};
use clif_loopopt_wasm::observe::{self, Seen, Watch};
use clif_loopopt_wasm::options::{Checks, Options};
use clif_loopopt_wasmtime::{Facts, RegionKind};
use cranelift_codegen::ir::{Function, Inst, InstructionData};

fn first_function(text: &str, options: &Options) -> Seen {
    let mut compiled = observe::compile(&options.engine().unwrap(), text.as_bytes(), Watch::Clif);
    compiled.module.unwrap();
    compiled.functions.remove(0)
}

/// Applies `ask` to each access of one kind, of which there has to be one.
fn answers<T>(seen: &Seen, kind: RegionKind, ask: impl Fn(&Facts, &Function, Inst) -> T) -> Vec<T> {
    let mut func = seen.before.clone().unwrap();
    let facts = Facts::new(&mut func, &seen.memories);
    let insts = func
        .layout
        .blocks()
        .flat_map(|b| func.layout.block_insts(b));
    let accesses = insts.filter(|&inst| func.dfg.insts[inst].memflags().is_some());
    let chosen = accesses.filter(|&inst| RegionKind::of(&func, inst) == kind);
    let answers: Vec<_> = chosen.map(|inst| ask(&facts, &func, inst)).collect();
    assert!(!answers.is_empty(), "no access of kind {kind:?}");
    answers
}

fn extents(seen: &Seen) -> Vec<Option<Extent>> {
    answers(seen, RegionKind::Base, |facts, func, load| {
        facts.extent(func, func.dfg.first_result(load))
    })
}

fn volatility(seen: &Seen) -> Vec<bool> {
    answers(seen, RegionKind::Memory, |facts, func, access| {
        facts.is_volatile(func, access)
    })
}

/// Reads a defined, an imported, a shared and a 64-bit memory.
const FOUR_MEMORIES: &str = r#"(module
  (memory $imported (import "host" "memory") 1 5)
  (memory $defined 1)
  (memory $shared 1 7 shared)
  (memory $wide i64 1 70000)
  (func (param i32 i64) (result i32 i32 i32 i32)
    (i32.load $defined (local.get 0))
    (i32.load $imported (local.get 0))
    (i32.load $shared (local.get 0))
    (i32.load $wide (local.get 1))))"#;

#[test]
fn an_extent_is_the_load_that_wasmtimes_own_check_makes() {
    let seen = first_function(FOUR_MEMORIES, &Checks::Explicit.options());
    let own = answers(&seen, RegionKind::Length, |_, func, load| {
        match func.dfg.insts[load] {
            InstructionData::Load { flags, offset, .. } => (i32::from(offset), flags),
            _ => unreachable!(),
        }
    });
    let addresses = answers(&seen, RegionKind::Base, |_, func, load| {
        func.dfg.inst_args(load)[0]
    });
    let pages = [65536, 5, 7, 70000];
    let expected = (0..4).map(|i| Extent::Loaded {
        address: addresses[i],
        offset: own[i].0,
        flags: own[i].1,
        at_most: pages[i] << 16,
    });
    assert_eq!(extents(&seen), expected.map(Some).collect::<Vec<_>>());
}

#[test]
fn extents_are_known_where_no_length_is_loaded() {
    let seen = first_function(&copy_module("1"), &Checks::GuardPages.options());
    for extent in extents(&seen) {
        assert!(matches!(
            extent,
            Some(Extent::Loaded {
                at_most: 0x1_0000_0000,
                ..
            })
        ));
    }
    let seen = first_function(&copy_module("2 2"), &Checks::GuardPages.options());
    assert_eq!(extents(&seen), [Some(Extent::Bytes(2 << 16)); 2]);
}

#[test]
fn nothing_but_a_base_has_an_extent() {
    let seen = first_function(FOUR_MEMORIES, &Checks::Explicit.options());
    for kind in [RegionKind::Length, RegionKind::Memory, RegionKind::Other] {
        let extents = answers(&seen, kind, |facts, func, load| {
            facts.extent(func, func.dfg.first_result(load))
        });
        assert!(extents.iter().all(Option::is_none), "{kind:?}");
    }
}

#[test]
fn only_the_runtimes_fields_are_always_accessible() {
    let seen = first_function(FOUR_MEMORIES, &Checks::Explicit.options());
    for kind in [
        RegionKind::Base,
        RegionKind::Length,
        RegionKind::Other,
        RegionKind::Memory,
    ] {
        for answer in answers(&seen, kind, |facts, func, load| {
            facts.always_accessible(func, load)
        }) {
            assert_eq!(answer, kind != RegionKind::Memory, "{kind:?}");
        }
    }
}

#[test]
fn only_shared_memory_is_volatile() {
    let seen = first_function(FOUR_MEMORIES, &Checks::GuardPages.options());
    assert_eq!(volatility(&seen), [false, false, true, false]);
}

#[test]
fn only_the_epoch_counter_is_a_poll() {
    let seen = first_function(
        &copy_module("1"),
        &Checks::Explicit.options().with("-Wepoch-interruption"),
    );
    for kind in [
        RegionKind::Epoch,
        RegionKind::Length,
        RegionKind::Memory,
        RegionKind::Other,
    ] {
        for answer in answers(&seen, kind, |facts, func, load| facts.is_poll(func, load)) {
            assert_eq!(answer, kind == RegionKind::Epoch, "{kind:?}");
        }
    }
}

const READER: &str = r#"
  (memory 1 2 shared)
  (func $read (export "read") (param i32) (result i32) (i32.load (local.get 0)))"#;

#[test]
fn facts_hold_for_an_inlined_function() {
    let text =
        format!("(module (func (param i32) (result i32) (call $read (local.get 0))) {READER})");
    let options = Options::default().with("-Cinlining=y");
    let compiled = observe::compile(&options.engine().unwrap(), text.as_bytes(), Watch::Clif);
    let caller = compiled
        .functions
        .iter()
        .find(|seen| seen.index == 0)
        .unwrap();
    assert_eq!(volatility(caller), [true]);
    assert!(matches!(
        extents(caller)[..],
        [Some(Extent::Loaded {
            at_most: 0x2_0000,
            ..
        })]
    ));
}

#[test]
fn another_instances_memory_is_not_taken_for_ours() {
    let text = format!(
        r#"(component
          (core module $a {READER})
          (core module $b
            (import "a" "read" (func $read (param i32) (result i32)))
            (memory 9 9)
            (func (export "f") (param i32) (result i32) (call $read (local.get 0))))
          (core instance $a (instantiate $a))
          (core instance (instantiate $b (with "a" (instance $a)))))"#
    );
    let engine = Options::default().with("-Cinlining=y").engine().unwrap();
    let compile = || wasmtime::component::Component::new(&engine, &text).unwrap();
    let (_, functions) = observe::record(Watch::Clif, compile);
    let caller = functions
        .iter()
        .find(|seen| !seen.memories[0].0.memory.shared)
        .unwrap();
    assert_eq!(volatility(caller), [true]);
    assert_eq!(extents(caller), [None]);
}
