//! Each fact answers for its own entity, before and after it is written out.

use clif_loopopt::{Embedder, Extent};
use clif_loopopt_facts::{Facts, PREFIX, with_facts};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function, GlobalValue, Inst, Value};

const TEXT: &str = "
    function %f(i64, i64, i64) {
        gv0 = symbol %table+1 ; embedder: constant gv0 = i16 0x0102, -1
        gv1 = symbol %other
    block0(v0: i64, v1: i64, v2: i64): ; embedder: skip
        v3 = load.i64 v0+8 ; embedder: always-accessible
        v4 = load.i64 v0   ; embedder: poll
        store v4, v1       ; embedder: volatile
        store v4, v2       ; embedder: never-faults
        return
    }
    ; embedder: constant gv0 = f32 1.0
    ; embedder: extent v0 = 0x20
    ; embedder: extent v1 = v4
    ; embedder: extent v2 = like v3 max 99";

fn read(text: &str) -> (Function, Facts) {
    let mut file = cranelift_reader::parse_test(text, Default::default()).unwrap();
    let (func, details) = file.functions.remove(0);
    let mut facts = Facts::default();
    for comment in &details.comments {
        let (_, fact) = comment.text.split_once(PREFIX).unwrap();
        facts
            .read(fact, comment.entity, &func, &details.map)
            .unwrap();
    }
    (func, facts)
}

fn assert_known((func, facts): &(Function, Facts)) {
    let marked = |ask: fn(&Facts, &Function, Inst) -> bool| -> Vec<_> {
        (0..5).filter(|&i| ask(facts, func, Inst::new(i))).collect()
    };
    assert_eq!(marked(Facts::always_accessible), [0]);
    assert_eq!(marked(Facts::is_poll), [1]);
    assert_eq!(marked(Facts::is_volatile), [2]);
    assert_eq!(marked(Facts::never_faults), [3]);
    assert!(facts.skips_loop(func, Block::new(0)));

    let data = |i| facts.constant_data(func, GlobalValue::new(i));
    assert_eq!(data(0), Some(&[1, 255, 255, 0, 0, 0x80, 0x3f][..]));
    assert_eq!(data(1), None);

    let flags = func.dfg.insts[Inst::new(0)].memflags().unwrap();
    let loaded = Extent::Loaded {
        address: Value::new(0),
        offset: 8,
        flags,
        at_most: 99,
    };
    let extents = [0, 1, 2, 3].map(|i| facts.extent(func, Value::new(i)));
    let expected = [
        Some(Extent::Bytes(32)),
        Some(Extent::Value(Value::new(4))),
        Some(loaded),
        None,
    ];
    assert_eq!(extents, expected);
}

#[test]
fn facts_are_read() {
    assert_known(&read(TEXT));
}

#[test]
fn written_facts_read_back() {
    let (func, facts) = read(TEXT);
    assert_known(&read(&facts.write(&func)));
    assert_known(&read(&with_facts(&func, &facts)));
}

#[test]
fn a_length_that_nothing_loads_gets_a_load() {
    let (mut func, facts) = read(TEXT);
    func.layout.remove_inst(Inst::new(0));
    let (func, facts) = read(&with_facts(&func, &facts));
    let extent = facts.extent(&func, Value::new(2));
    assert!(matches!(extent, Some(Extent::Loaded { offset: 8, .. })));
}
