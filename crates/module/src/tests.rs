//! Which bytes the pass is shown, and which declarations that rules out.

use super::*;
use cranelift_codegen::ir::GlobalValueData;
use cranelift_codegen::settings;
use cranelift_module::default_libcall_names;
use cranelift_object::{ObjectBuilder, ObjectModule};

type Wrapped = LoopOptModule<ObjectModule>;

fn module() -> Wrapped {
    let flags = settings::Flags::new(settings::builder());
    let isa = cranelift_native::builder().unwrap().finish(flags).unwrap();
    let builder = ObjectBuilder::new(isa, "test", default_libcall_names()).unwrap();
    LoopOptModule::new(ObjectModule::new(builder))
}

fn counting(len: u8) -> DataDescription {
    let mut data = DataDescription::new();
    data.define((0..len).collect());
    data
}

fn table(module: &mut Wrapped, linkage: Linkage, writable: bool, tls: bool) -> DataId {
    let id = module.declare_data("t", linkage, writable, tls).unwrap();
    module.define_data(id, &counting(4)).unwrap();
    id
}

/// Asks, as the pass would, for the bytes at `id` plus `at`.
fn read(module: &Wrapped, id: DataId, at: i64) -> Option<Vec<u8>> {
    let mut func = Function::new();
    let symbol = module.declare_data_in_func(id, &mut func);
    if let GlobalValueData::Symbol { offset, .. } = &mut func.global_values[symbol] {
        *offset = at.into();
    }
    let facts = Facts {
        constants: &module.constants,
        declarations: module.declarations(),
        user: &(),
    };
    facts.constant_data(&func, symbol).map(Vec::from)
}

#[test]
fn only_final_read_only_objects_are_shown() {
    for (linkage, writable, tls, shown) in [
        (Linkage::Local, false, false, true),
        (Linkage::Hidden, false, false, true),
        (Linkage::Export, false, false, true),
        (Linkage::Preemptible, false, false, false),
        (Linkage::Local, true, false, false),
        (Linkage::Local, false, true, false),
    ] {
        let mut module = module();
        let id = table(&mut module, linkage, writable, tls);
        let expected = shown.then(|| vec![0, 1, 2, 3]);
        assert_eq!(
            read(&module, id, 0),
            expected,
            "{linkage:?} {writable} {tls}"
        );
    }
}

#[test]
fn an_object_is_shown_only_once_defined() {
    let mut module = module();
    let import = module.declare_data("i", Linkage::Import, false, false);
    assert_eq!(read(&module, import.unwrap(), 0), None);
    let id = module.declare_anonymous_data(false, false).unwrap();
    assert_eq!(read(&module, id, 0), None);
    module.define_data(id, &counting(2)).unwrap();
    assert_eq!(read(&module, id, 0), Some(vec![0, 1]));
}

#[test]
fn a_rejected_definition_changes_nothing() {
    let mut module = module();
    let id = table(&mut module, Linkage::Local, false, false);
    assert!(module.define_data(id, &counting(2)).is_err());
    assert_eq!(read(&module, id, 0), Some(vec![0, 1, 2, 3]));
}

#[test]
fn a_symbols_offset_counts() {
    let mut module = module();
    let id = table(&mut module, Linkage::Local, false, false);
    assert_eq!(read(&module, id, 3), Some(vec![3]));
    for outside in [i64::MIN, -1, 4, 5, i64::MAX] {
        assert_eq!(read(&module, id, outside), None);
    }
}

#[test]
fn zero_filled_objects_are_shown() {
    let mut module = module();
    let id = module.declare_anonymous_data(false, false).unwrap();
    let mut data = DataDescription::new();
    data.define_zeroinit(3);
    module.define_data(id, &data).unwrap();
    assert_eq!(read(&module, id, 0), Some(vec![0; 3]));
}

#[test]
fn relocated_bytes_are_never_shown() {
    let mut module = module();
    let id = module.declare_anonymous_data(false, false).unwrap();
    let signature = module.make_signature();
    let func = module.declare_anonymous_function(&signature).unwrap();
    let mut data = counting(40);
    let to_func = module.declare_func_in_data(func, &mut data);
    data.write_function_addr(24, to_func);
    let to_data = module.declare_data_in_data(id, &mut data);
    data.write_data_addr(8, to_data, 0);
    module.define_data(id, &data).unwrap();
    for at in 0..40u8 {
        let plain = at / 8 % 2 == 0;
        let expected = plain.then(|| (at..at / 8 * 8 + 8).collect());
        assert_eq!(read(&module, id, at.into()), expected, "at {at}");
    }
}

const WEAKER: [(Linkage, bool); 3] = [
    (Linkage::Local, true),
    (Linkage::Import, true),
    (Linkage::Preemptible, false),
];

#[test]
fn an_unread_object_may_stop_being_constant() {
    for (linkage, writable) in WEAKER {
        let mut module = module();
        let id = table(&mut module, Linkage::Local, false, false);
        module.declare_data("t", linkage, writable, false).unwrap();
        assert_eq!(read(&module, id, 0), None);
    }
}

#[test]
fn a_read_object_stays_constant() {
    let mut module = module();
    let id = table(&mut module, Linkage::Local, false, false);
    read(&module, id, 0).unwrap();
    for (linkage, writable) in WEAKER {
        let result = module.declare_data("t", linkage, writable, false);
        assert!(matches!(result, Err(ModuleError::IncompatibleDeclaration(name)) if name == "t"));
    }
    for linkage in [Linkage::Import, Linkage::Local, Linkage::Export] {
        assert_eq!(module.declare_data("t", linkage, false, false).unwrap(), id);
    }
    assert_eq!(read(&module, id, 0), Some(vec![0, 1, 2, 3]));
}
