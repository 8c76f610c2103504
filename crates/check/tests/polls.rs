//! A loop that polls still notices a flag that another thread sets while it runs.
//!
//! Each loop here would run for centuries. The machine's time limit only keeps a failure from hanging.

use clif_loopopt::{Config, Embedder};
use clif_loopopt_exec::{Call, End, Job, Machine, isa};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Function, Inst};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

struct NamesPolls;

impl Embedder for NamesPolls {
    fn is_poll(&self, func: &Function, load: Inst) -> bool {
        func.dfg.insts[load].load_store_offset() == Some(8)
    }
}

/// `poll` loads the flag at `v0+8` and goes on to `block2`; `work` goes from there to `block5(x)`.
fn assert_prompt(poll: &str, work: &str, embedder: &dyn Embedder) {
    let text = format!(
        "function %spin(i64, i64, i64) -> i64 {{
            region0 = 0 \"flag\"
            region1 = 1 \"data\"
            ss0 = explicit_slot 8
            fn0 = %stop()
        block0(v0: i64, v1: i64, v2: i64):
            v3 = iconst.i64 0
            v4 = iconst.i64 1
            store notrap v4, v0
            jump block1(v3, v4)
        block1(v10: i64, v11: i64):
            {poll}
        block2:
            {work}
        block5(v50: i64):
            v51 = iadd v10, v4
            v52 = icmp ult v51, v2
            brif v52, block1(v51, v50), block6
        block6:
            return v50
        }}
        function %stop() {{
        block0:
            trap user7
        }}"
    );
    let mut machine = Machine::new(isa(None, &[]).unwrap()).unwrap();
    let mut functions = cranelift_reader::parse_functions(&text).unwrap();
    clif_loopopt::optimize_with(
        &mut functions[0],
        machine.isa(),
        &Config::default(),
        embedder,
    );
    let optimised = functions[0].to_string();

    let shared = [AtomicU64::new(0), AtomicU64::new(0)];
    let [started, flag] = &shared;
    let args = [shared.as_ptr() as i64, machine.address(0) as i64, 1 << 62].map(DataValue::I64);
    let calls = vec![Call {
        function: 0,
        args: args.into(),
        memory: vec![vec![0; 4096]],
    }];
    let outcomes = std::thread::scope(|scope| {
        scope.spawn(|| {
            // The second sleep lets the function get past its guard, which sees the flag clear.
            let nap = || std::thread::sleep(Duration::from_millis(10));
            while started.load(SeqCst) == 0 {
                nap();
            }
            nap();
            flag.store(1, SeqCst);
        });
        let outcomes = machine.run(&Job {
            functions,
            data: Vec::new(),
            calls,
        });
        started.store(1, SeqCst);
        outcomes.unwrap()
    });
    let stop = cranelift_codegen::ir::TrapCode::unwrap_user(7);
    let is_stopped = match &outcomes[0].end {
        End::Returned(values) => values[..] == [DataValue::I64(0)],
        End::Trapped { code, .. } => *code == stop,
        _ => false,
    };
    assert!(is_stopped, "{}\n{optimised}", outcomes[0].end);
}

const EXITS: &str = "
            v12 = load.i64 notrap aligned region0 v0+8
            brif v12, block7, block2
        block7:
            return v3";

const CALLS: &str = "
            v12 = load.i64 notrap aligned region0 v0+8
            v13 = icmp uge v12, v4
            brif v13, block7, block2
        block7 cold:
            call fn0()
            jump block2";

const ARITHMETIC: &str = "
            v20 = rotl v11, v4
            v21 = bxor v20, v10
            jump block5(v21)";

const STORES: &str = "
            store notrap region1 v10, v1
            v20 = iadd v11, v10
            jump block5(v20)";

const INNER_LOOP: &str = "
            jump block3(v3, v11)
        block3(v30: i64, v31: i64):
            v32 = iadd v1, v30
            v33 = load.i64 notrap region1 v32
            v34 = bxor v31, v33
            v35 = iconst.i64 8
            v36 = iadd v30, v35
            v37 = iconst.i64 800
            v38 = icmp ult v36, v37
            brif v38, block3(v36, v34), block5(v34)";

#[test]
fn polls_stay_prompt() {
    for poll in [EXITS, CALLS] {
        for work in [ARITHMETIC, STORES, INNER_LOOP] {
            assert_prompt(poll, work, &());
            assert_prompt(poll, work, &NamesPolls);
        }
    }
}

/// The flag has no region and is read ahead of the loop too. Only the store to the slot keeps
/// Cranelift from merging the two loads.
#[test]
fn a_poll_outlives_the_variables_in_slots() {
    let poll = "
            v12 = load.i64 notrap aligned v0+8
            brif v12, block7, block3
        block3:
            v13 = load.i64 notrap aligned v0+8
            brif v13, block7, block2
        block7:
            return v3";
    let work = "
            v20 = stack_addr.i64 ss0
            v21 = load.i64 notrap v20
            v22 = rotl v21, v10
            store notrap v22, v20
            jump block3";
    assert_prompt(poll, work, &());
}
