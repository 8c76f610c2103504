//! The output depends on the input alone, and a function without loops is not touched.

use crate::support::{TARGETS, corpus, isa, optimized, parse};

#[test]
fn threads_and_earlier_functions_do_not_change_the_output() {
    for target in TARGETS {
        let (isa, mut functions) = (isa(target), corpus());
        // Some need settings of their own.
        functions.retain(|func| cranelift_codegen::verify_function(func, &*isa).is_ok());
        let print = |func| {
            let (output, remarks) = optimized(func, &*isa, &());
            format!("{remarks:?}\n{output}")
        };
        // Each thread seeds its hash maps differently.
        std::thread::scope(|scope| {
            let backwards = scope.spawn(|| Vec::from_iter(functions.iter().rev().map(print)));
            let forwards = Vec::from_iter(functions.iter().map(print));
            for (a, b) in forwards.iter().zip(backwards.join().unwrap().iter().rev()) {
                assert_eq!(a, b, "{target}");
            }
        });
    }
}

#[test]
fn a_function_without_loops_comes_back_untouched() {
    // There is work here for every clean-up: a dead value, a repeated check and a needless parameter.
    let head = "function %f(i32, i32) -> i32 {
        block0(v0: i32, v1: i32):
            v2 = imul v0, v1
            trapz v0, user1
            trapz v0, user1";
    let exit = "block2(v3: i32):\nreturn v3";
    for rest in [
        "return v0".to_owned(),
        format!("brif v1, block1, block2(v0)\nblock1:\njump block2(v0)\n{exit}"),
        // A branch to an earlier block that closes no cycle.
        format!("jump block1\n{exit}\nblock1:\njump block2(v0)"),
        // A cycle that nothing reaches.
        format!("jump block2(v0)\nblock1:\njump block1\n{exit}"),
    ] {
        let func = parse(&format!("{head}\n{rest}\n}}"));
        for target in TARGETS {
            let (output, remarks) = optimized(&func, &*isa(target), &());
            assert!(output == func && remarks.is_empty(), "{output}");
        }
    }
}
