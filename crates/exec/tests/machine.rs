//! Results, traps and memory come out the same on every target.

use clif_loopopt_exec::{Call, Data, End, Job, Machine, Outcome, Unavailable, Undefined, isa};
use cranelift_codegen::data_value::DataValue::{self, F32, I8, I32, I64, I128, V128};
use cranelift_codegen::ir::{SourceLoc, TrapCode};
use std::time::Duration;

const TARGETS: [Option<&str>; 7] = [
    None,
    Some("x86_64"),
    Some("x86_64 sse42"),
    Some("x86_64 sse42 has_avx has_avx2"),
    Some("aarch64"),
    Some("riscv64"),
    Some("riscv64 has_v has_zba has_zbb"),
];

fn machines() -> impl Iterator<Item = Machine> {
    let settings = [
        "enable_llvm_abi_extensions",
        "enable_multi_ret_implicit_sret",
    ];
    (TARGETS.into_iter())
        .filter_map(move |target| available(Machine::new(isa(target, &settings).unwrap())))
}

fn emulators() -> impl Iterator<Item = Machine> {
    let emulator = |target| available(Machine::emulated(isa(Some(target), &[]).unwrap()));
    ["aarch64", "riscv64"].into_iter().filter_map(emulator)
}

fn available(machine: Result<Machine, Unavailable>) -> Option<Machine> {
    let skip = |cause: &Unavailable| {
        assert!(!cause.fails_tests(), "{cause}");
        eprintln!("skipped: {cause}");
    };
    machine.inspect_err(skip).ok()
}

fn job(text: &str, calls: Vec<Call>) -> Job {
    let functions = cranelift_reader::parse_functions(text).unwrap();
    Job {
        functions,
        data: vec![],
        calls,
    }
}

fn call(args: &[DataValue]) -> Call {
    Call {
        args: args.to_vec(),
        ..Call::default()
    }
}

fn ends(outcomes: anyhow::Result<Vec<Outcome>>) -> Vec<End> {
    outcomes
        .unwrap()
        .into_iter()
        .map(|outcome| outcome.end)
        .collect()
}

fn trap(code: TrapCode, srcloc: u32) -> End {
    End::Trapped {
        code,
        srcloc: SourceLoc::new(srcloc),
    }
}

const DIVIDE: &str = "
    function %divide(i32, i32) -> i32 {
    block0(v0: i32, v1: i32):
        @0010 trapz v0, user7
        @0020 v2 = sdiv v0, v1
        return v2
    }";

#[test]
fn traps_have_their_code_and_location() {
    let args = [[6, 3], [0, 3], [6, 0], [i32::MIN, -1], [-8, 2]];
    let job = job(DIVIDE, args.map(|args| call(&args.map(I32))).to_vec());
    for mut machine in machines() {
        let expected = [
            End::Returned(vec![I32(2)]),
            trap(TrapCode::unwrap_user(7), 0x10),
            trap(TrapCode::INTEGER_DIVISION_BY_ZERO, 0x20),
            trap(TrapCode::INTEGER_OVERFLOW, 0x20),
            End::Returned(vec![I32(-4)]),
        ];
        assert_eq!(ends(machine.run(&job)), expected);
    }
}

#[test]
fn stores_land_up_to_either_edge_of_a_buffer() {
    let text = "
        function %fill(i64, i64) {
        block0(v0: i64, v1: i64):
            jump block1(v0)
        block1(v2: i64):
            v3 = iconst.i8 9
            @0005 store v3, v2
            v4 = iadd v2, v1
            jump block1(v4)
        }";
    for mut machine in machines() {
        let page = machine.page_size();
        let fill = |pages: usize, step| Call {
            function: 0,
            args: vec![I64(machine.address(1) as i64 + 2), I64(step)],
            memory: vec![vec![5], vec![1; pages * page]],
        };
        let job = job(text, vec![fill(2, 1), fill(1, 1), fill(1, -1), fill(0, 1)]);
        let expected = [
            [vec![1; 2], vec![9; 2 * page - 2]].concat(),
            [vec![1; 2], vec![9; page - 2]].concat(),
            [vec![9; 3], vec![1; page - 3]].concat(),
            vec![],
        ]
        .map(|filled| Outcome {
            end: trap(TrapCode::HEAP_OUT_OF_BOUNDS, 5),
            memory: vec![[vec![5], vec![0; page - 1]].concat(), filled],
        });
        assert_eq!(machine.run(&job).unwrap(), expected);
    }
}

#[test]
fn a_fault_outside_a_trap_site_is_a_crash() {
    let wild = "
        function %wild(i64) -> i8 {
        block0(v0: i64):
            v1 = load.i8 notrap v0
            return v1
        }";
    let deep = "
        function %deep(i64) {
            fn0 = colocated %deep(i64)
        block0(v0: i64):
            call fn0(v0)
            return
        }";
    for mut machine in machines() {
        for text in [wild, deep] {
            let job = job(text, vec![call(&[I64(0)]); 2]);
            assert_eq!(
                ends(machine.run(&job)),
                vec![End::Crashed(libc::SIGSEGV); 2]
            );
        }
    }
}

/// Overwrites the stack from `v0` bytes after the start of its slot on, until it faults.
const OVERRUN: &str = "
    function %overrun(i64) {
        ss0 = explicit_slot 8
    block0(v0: i64):
        v1 = stack_addr.i64 ss0
        v2 = iadd v1, v0
        jump block1(v2)
    block1(v3: i64):
        v4 = iconst.i64 1
        istore8 notrap v4, v3
        v5 = iadd v3, v4
        jump block1(v5)
    }";

#[test]
fn a_loop_that_overruns_a_stack_slot_faults_before_it_does_harm() {
    let job = job(OVERRUN, vec![call(&[I64(0)]); 2]);
    for mut machine in machines() {
        let expected = vec![End::Crashed(libc::SIGSEGV); 2];
        assert_eq!(ends(machine.run(&job)), expected);
    }
}

#[test]
fn a_job_that_kills_its_process_is_an_error() {
    let jobs = [
        job(OVERRUN, vec![call(&[I64(0x2_0100)])]),
        job(DIVIDE, vec![call(&[I32(9), I32(3)])]),
    ];
    let mut machine = Machine::contained(isa(None, &[]).unwrap()).unwrap();
    let [a, b] = machine.run_batch(&jobs).unwrap().try_into().unwrap();
    assert!(a.unwrap_err().to_string().contains("wrote outside"));
    assert_eq!(ends(b), [End::Returned(vec![I32(3)])]);
}

#[test]
fn an_endless_loop_times_out() {
    let text = "
        function %spin(i8) {
        block0(v0: i8):
            jump block1
        block1:
            brif v0, block1, block2
        block2:
            return
        }";
    let job = job(text, [1, 0, 1].map(|x| call(&[I8(x)])).to_vec());
    for mut machine in machines() {
        // On a busy machine, even the call that returns at once may be charged more than a short limit.
        let mut limits = [10, 100, 1000, 10_000].into_iter();
        let middle = limits.find_map(|millis| {
            machine.set_time_limit(Duration::from_millis(millis));
            let [first, middle, last] = ends(machine.run(&job)).try_into().unwrap();
            assert_eq!([first, last], [End::TimedOut, End::TimedOut]);
            (middle != End::TimedOut).then_some(middle)
        });
        assert_eq!(middle, Some(End::Returned(vec![])));
    }
}

#[test]
fn functions_reach_each_other_their_data_and_libm() {
    let text = "
        function %outer(i128) -> i128, f32, i8 {
            gv0 = symbol colocated u1:4
            gv1 = symbol %far
            fn0 = %inner(f32) -> f32
        block0(v0: i128):
            v1 = symbol_value.i64 gv0
            v2 = load.f32 v1
            v3 = call fn0(v2)
            v4 = symbol_value.i64 gv1
            v5 = load.i8 v4+1
            return v0, v3, v5
        }
        function %inner(f32) -> f32 {
        block0(v0: f32):
            v1 = ceil v0
            return v1
        }";
    let mut job = job(text, vec![call(&[I128(-3 << 70)])]);
    job.data = vec![
        Data {
            name: "u1:4".into(),
            bytes: 1.5f32.to_le_bytes().into(),
        },
        Data {
            name: "%far".into(),
            bytes: vec![3, 4],
        },
    ];
    for mut machine in machines() {
        let expected = vec![I128(-3 << 70), F32(2f32.into()), I8(4)];
        assert_eq!(ends(machine.run(&job)), [End::Returned(expected)]);
    }
}

#[test]
fn a_faulty_job_does_not_spoil_its_batch() {
    let undefined = "
        function %f() {
            fn0 = %missing()
        block0:
            call fn0()
            return
        }";
    let jobs = [
        job(undefined, vec![call(&[])]),
        job(DIVIDE, vec![call(&[I32(1), V128([0; 16])])]),
        job(DIVIDE, vec![call(&[I32(9), I32(3)])]),
    ];
    for mut machine in machines() {
        let [a, b, c] = machine.run_batch(&jobs).unwrap().try_into().unwrap();
        assert_eq!(
            a.unwrap_err().downcast_ref(),
            Some(&Undefined("%missing".into()))
        );
        let cause = format!("{:#}", b.unwrap_err());
        assert!(cause.contains("for a parameter of type i32"), "{cause}");
        assert_eq!(ends(c), [End::Returned(vec![I32(3)])]);
    }
}

#[test]
fn threads_trap_independently() {
    std::thread::scope(|scope| {
        for n in 1..5 {
            scope.spawn(move || {
                let mut machine = Machine::new(isa(None, &[]).unwrap()).unwrap();
                let job = job(
                    DIVIDE,
                    vec![call(&[I32(n), I32(0)]), call(&[I32(n), I32(1)])],
                );
                let expected = [
                    trap(TrapCode::INTEGER_DIVISION_BY_ZERO, 0x20),
                    End::Returned(vec![I32(n)]),
                ];
                for _ in 0..200 {
                    assert_eq!(ends(machine.run(&job)), expected);
                }
            });
        }
    });
}

#[test]
fn each_job_of_a_large_batch_keeps_its_own_traps() {
    let numbered = |n: i32| {
        let text = DIVIDE.replace("@0020", &format!("@{n:04x}"));
        job(
            &text,
            vec![call(&[I32(n), I32(0)]), call(&[I32(n), I32(1)])],
        )
    };
    let jobs: Vec<_> = (101..=400).map(numbered).collect();
    for mut machine in machines() {
        let results = machine.run_batch(&jobs).unwrap();
        assert_eq!(results.len(), jobs.len());
        for (n, outcomes) in (101..).zip(results) {
            let divided = trap(TrapCode::INTEGER_DIVISION_BY_ZERO, n as u32);
            assert_eq!(ends(outcomes), [divided, End::Returned(vec![I32(n)])]);
        }
    }
}

#[test]
fn instructions_are_counted_exactly() {
    let text = "
        function %down(i64) -> i64 {
        block0(v0: i64):
            jump block1(v0)
        block1(v1: i64):
            v2 = iconst.i64 -1
            v3 = iadd v1, v2
            brif v3, block1(v3), block2
        block2:
            return v3
        }";
    let job = job(text, [1, 1001, 1].map(|n| call(&[I64(n)])).to_vec());
    for mut machine in emulators() {
        let counted = machine.count_instructions(&job).unwrap();
        assert!(
            counted
                .iter()
                .all(|(outcome, _)| outcome.end == End::Returned(vec![I64(0)]))
        );
        // A subtraction and a branch for each trip, and the return.
        assert_eq!(
            counted.iter().map(|&(_, count)| count).collect::<Vec<_>>(),
            [3, 2003, 3]
        );
    }
}

#[test]
fn a_job_calls_a_linked_object_and_takes_the_blame_for_it() {
    let caller = |name: &str| {
        let text = format!(
            "function %f() -> i64 system_v {{
                fn0 = %{name}() -> i64 system_v
            block0:
                v0 = call fn0()
                return v0
            }}"
        );
        job(&text, vec![call(&[])])
    };
    let directory = tempfile::tempdir().unwrap();
    for mut machine in emulators() {
        let name = machine.isa().name();
        let body = if name == "aarch64" {
            "mov x0, 42"
        } else {
            "li a0, 42"
        };
        let (source, object) = (directory.path().join("a.s"), directory.path().join("a.o"));
        std::fs::write(&source, format!(".globl answer\nanswer: {body}\nret\n")).unwrap();
        let mut assembler = std::process::Command::new(format!("{name}-linux-gnu-gcc"));
        assert!(
            assembler
                .arg("-c")
                .arg(&source)
                .arg("-o")
                .arg(&object)
                .status()
                .unwrap()
                .success()
        );
        machine.link_object(&object, &["answer", "abort"]).unwrap();

        let jobs = [caller("answer"), caller("abort"), caller("answer")];
        let [a, b, c] = machine.run_batch(&jobs).unwrap().try_into().unwrap();
        assert!(b.unwrap_err().to_string().contains("SIGABRT"));
        assert_eq!(
            [ends(a), ends(c)].concat(),
            vec![End::Returned(vec![I64(42)]); 2]
        );
    }
}
