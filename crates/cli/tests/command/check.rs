//! The `check` subcommand.

use crate::support::{FILL, SUM, assert_rejected, run, succeed, test};

/// `v0[i] = v1[i] + v1[i]` for `i` below `v2`.
const DOUBLE: &str = "function %double(i64, i64, i64) {
    region0 = 0 \"source\"
    region1 = 1 \"target\"
block0(v0: i64, v1: i64, v2: i64):
    v3 = iconst.i64 0
    brif v2, block1(v3), block2

block1(v4: i64):
    v5 = iconst.i64 4
    v6 = imul v4, v5
    v7 = iadd v1, v6
    v8 = load.i32 notrap v7
    v9 = iadd v8, v8
    v10 = iadd v0, v6
    store notrap v9, v10
    v11 = iconst.i64 1
    v12 = iadd v4, v11
    v13 = icmp ult v12, v2
    brif v13, block1(v12), block2

block2:
    return
}
; param: v0 = i32[v2]
; param: v1 = i32[v2]
";

/// `text` with an instruction in its first function that leaves it to the machine.
fn beyond_the_model(text: &str) -> String {
    let callee = text.replacen("{\n", "{\n fn9 = %Memset()\n", 1);
    callee.replacen("):\n", "):\n v99 = func_addr.i64 fn9\n", 1)
}

/// No call that ends takes so long, however busy the machine is.
const UNHURRIED: &str = "--time-limit=10000";

/// The number ahead of `what` in a tally, or zero.
fn counted(tally: &str, what: &str) -> u64 {
    let Some((before, _)) = tally.split_once(&format!(" {what}")) else {
        return 0;
    };
    before.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn check_tries_overlapping_buffers_on_each_target() {
    for target in [&[][..], &["--target", "aarch64"]] {
        let ran = run(&[&["check", "-", "--count", "80"], target].concat(), DOUBLE);
        if ran.err.contains("qemu-user") && std::env::var_os("CI").is_none() {
            continue;
        }
        assert_eq!(ran.code, Some(0), "{}{}", ran.out, ran.err);
        assert!(ran.out.starts_with("<stdin>:1: %double agrees: 80 inputs"));
        assert!(
            (10..50).contains(&counted(&ran.out, "overlap")),
            "{}",
            ran.out
        );
    }
}

#[test]
fn check_prints_a_difference_that_its_seed_repeats() {
    // The regions promise that the buffers do not overlap, so the pass does not test it.
    let promising = DOUBLE
        .replace("load.i32 notrap", "load.i32 notrap region0")
        .replace("store notrap", "store notrap region1");
    let out = succeed(&["check", "-"], &promising);
    assert!(counted(&out, "discarded for alias regions") > 0, "{out}");

    // Only the model sees which inputs break the promise.
    let promising = beyond_the_model(&promising);
    let ran = run(&["check", "-", UNHURRIED], &promising);
    assert_eq!(ran.code, Some(1));
    for part in [
        "it leaves 0x",
        " at v0+",
        "\n  v1 = area0+",
        "\n  v2 = ",
        "`apart`",
    ] {
        assert!(ran.out.contains(part), "{}", ran.out);
    }
    let seed = ran.out.split_once("--seed ").unwrap().1;
    let seed = seed.split_once(':').unwrap().0;
    let again = run(
        &["check", "-", UNHURRIED, "--seed", seed, "--count", "1"],
        &promising,
    );
    assert_eq!(again.out, ran.out);

    let apart = succeed(
        &["check", "-", UNHURRIED, "--param", "v1 = i32[v2] apart"],
        &promising,
    );
    let tally =
        "300 inputs compared, 300 as machine code only because the model lacks its `func_addr`\n";
    assert!(apart.ends_with(tally), "{apart}");
}

#[test]
fn check_compares_how_a_call_ends() {
    // A false fact lets the pass drop a load that traps.
    let text = "function %scan(i64, i64) -> i64 {
        block0(v0: i64, v1: i64):
            jump block1(v1)
        block1(v2: i64):
            v3 = load.i8 v0 ; embedder: never-faults
            v4 = iconst.i64 1
            v5 = isub v2, v4
            brif v5, block1(v5), block2
        block2:
            return v5
        }
        ; param: v0 = 0
        ; param: v1 = 100..200";
    let ran = run(&["check", "-"], text);
    assert_rejected(&ran, "300 discarded for a `never-faults` access");
    let ran = run(&["check", "-", UNHURRIED], &beyond_the_model(text));
    assert_eq!(ran.code, Some(1));
    let expected = "it gives 0, where the original gives trap heap_oob\n  v0 = 0\n  v1 = 1";
    assert!(ran.out.contains(expected), "{}", ran.out);
}

#[test]
fn check_reports_a_false_flag_of_the_output() {
    // The false fact lets the pass load ahead of the branch.
    let text = "function %sum(i64, i64, i64) -> i64 {
        block0(v0: i64, v1: i64, v2: i64):
            jump block1(v2, v2)
        block1(v3: i64, v4: i64):
            v5 = band v3, v1
            brif v5, block2, block3(v4)
        block2:
            v6 = load.i64 notrap v0 ; embedder: always-accessible
            v7 = bxor v4, v6
            jump block3(v7)
        block3(v8: i64):
            v9 = iconst.i64 1
            v10 = isub v3, v9
            brif v10, block1(v10, v8), block4
        block4:
            return v8
        }
        ; param: v0 = 0
        ; param: v1 = 0
        ; param: v2 = 100..200";
    let ran = run(&["check", "-"], text);
    assert_eq!(ran.code, Some(1));
    let expected = "differs with --seed 0: it has a `notrap` access that faults";
    assert!(ran.out.contains(expected), "{}", ran.out);
}

#[test]
fn check_discards_the_inputs_that_make_a_flag_false() {
    let text = DOUBLE.replace("load.i32 notrap", "load.i32 notrap readonly");
    let out = succeed(&["check", "-"], &text);
    let counts = ["inputs compared", "discarded for a `readonly`"].map(|what| counted(&out, what));
    assert!(
        !counts.contains(&0) && counts.iter().sum::<u64>() == 300,
        "{out}"
    );
}

#[test]
fn check_allows_the_bits_of_a_computed_nan_to_differ() {
    let text = DOUBLE.replace("i32", "f32").replace(
        "v9 = iadd v8, v8\n    v10 = iadd v0, v6",
        "v10 = iadd v0, v6\n    v20 = load.f32 notrap v10\n    v9 = fmul v20, v8",
    );
    // Without AVX, scalar and vector code take the operands in different orders.
    for target in [&[][..], &["--target", std::env::consts::ARCH]] {
        let out = succeed(
            &[&["check", "-", "--count", "1000"], target].concat(),
            &text,
        );
        assert_eq!(counted(&out, "inputs compared"), 1000);
    }
}

#[test]
fn check_counts_traps_and_what_it_discards() {
    let out = succeed(&["check", "-", "--param", "v0 = i64[3 * v2]"], FILL);
    assert!(counted(&out, "trap") > 0, "{out}");
    assert_eq!(counted(&out, "inputs compared"), 300);

    let out = succeed(&["check", "-", "--param", "v1 = i8[4 * v2 - 4]"], DOUBLE);
    let counts = [
        "inputs compared",
        "discarded for a `notrap`",
        "discarded for an empty",
    ];
    let counts = counts.map(|what| counted(&out, what));
    assert!(
        !counts.contains(&0) && counts.iter().sum::<u64>() == 300,
        "{out}"
    );

    let spin = "function %spin(i8) {
        block0(v0: i8):
            jump block1
        block1:
            brif v0, block1, block2
        block2:
            return
        }";
    for (text, endless) in [
        (spin, "never end"),
        (&beyond_the_model(spin), "discarded at the time limit"),
    ] {
        let out = succeed(
            &["check", "-", "--count", "12", "--param", "v0 = 0..2"],
            text,
        );
        let counts = ["inputs compared", endless].map(|what| counted(&out, what));
        assert!(
            !counts.contains(&0) && counts.iter().sum::<u64>() == 12,
            "{out}"
        );
        let never = run(&["check", "-", "--count", "2", "--param", "v0 = 1"], text);
        assert_rejected(&never, &format!("0 inputs compared, 2 {endless}"));
    }
}

#[test]
fn check_keeps_to_the_ranges() {
    let text = "function %index(i64, i32, i32) {
        block0(v0: i64, v1: i32, v2: i32):
            v3 = load.i32 v0+4
            v4 = icmp ult v3, v2
            trapz v4, user1
            v5 = icmp sgt v2, v1
            trapz v5, user2
            return
        }
        ; param: v0 = i32[2] of 0..v2
        ; param: v1 = -3..=5
        ;\tparam:\tv2 = v1+4 ..= 2*v1 + 0x10";
    let out = succeed(&["check", "-"], &text.replace('\n', "\r\n"));
    assert!(out.ends_with("alone: 300 inputs compared\n"), "{out}");
    let out = succeed(&["check", "-", "--param", "v0 = i32[2] of 0..=v2"], text);
    assert!(counted(&out, "trap") > 0, "{out}");
}

#[test]
fn check_follows_calls_and_goes_on_after_a_function_that_cannot_run() {
    let caller = "function %caller(i32) -> i32 {
            fn0 = %sum(i32) -> i32
        block0(v0: i32):
            v1 = call fn0(v0)
            return v1
        }\n";
    let lost = caller
        .replace("%caller", "%lost")
        .replace("%sum", "%absent");
    let text = [&lost, caller, SUM].concat();
    let args = ["check", "-", "--param", "v0 = 0..500"];
    let ran = run(&args, &text);
    assert_eq!((ran.code, ran.out.matches(" agrees").count()), (Some(1), 2));
    assert!(
        ran.err
            .contains("<stdin>:1: %lost cannot be checked: %absent is not defined")
    );
    let one = succeed(&[&args[..], &["--function", "%caller"]].concat(), &text);
    assert_eq!(one.lines().count(), 1);
    assert_rejected(
        &run(&["check", "-", "--function", "%f"], &text),
        "no function %f",
    );
}

#[test]
fn check_rejects_bad_descriptions() {
    for (description, cause) in [
        ("v0", "expected `PARAM ="),
        ("v3 = 1", "`v3` is no integer parameter"),
        ("v0 = u8[4]", "not `u8`"),
        ("v0 = i8[4", "expected `]`"),
        ("v0 = i8[4 *]", "expected a number or a parameter"),
        ("v0 = i8[v1]", "v1 is a pointer"),
        ("v2 = i8[4]", "v2 is a pointer"),
        ("v0 = f32[4] of 0..1", "only integers"),
        ("v0 = i8[4] alone", "not `alone`"),
        ("v0 = 0..v2", "only earlier parameters"),
    ] {
        let ran = run(&["check", "-"], &format!("{DOUBLE}; param: {description}"));
        assert_rejected(&ran, "<stdin>:26: ");
        assert_rejected(&ran, cause);
    }
    let narrow = run(&["check", "-", "--param", "v0 = i8[4]"], SUM);
    assert_rejected(&narrow, "a pointer is an i64");
    let early = run(&["check", "-"], &format!("; param: v0 = 1\n{SUM}"));
    assert_rejected(&early, "<stdin>:1: this line belongs");
}

#[test]
fn check_warns_of_missing_descriptions() {
    let bare = DOUBLE.split_once("; param").unwrap().0;
    let ran = run(&["check", "-", "--count", "5"], bare);
    assert!(ran.err.contains("no `; param:` describes"), "{}", ran.err);
}

/// Fills `v0` bytes of a slot of 64, and adds up `v1` of them.
const SLOT: &str = "function %slot(i64, i64) -> i8 {
    ss0 = explicit_slot 64
block0(v0: i64, v1: i64):
    v2 = stack_addr.i64 ss0
    v3 = iconst.i64 0
    v4 = iconst.i64 1
    v5 = iconst.i8 0
    jump block1(v3)
block1(v6: i64):
    v7 = iadd v2, v6
    istore8 notrap v6, v7
    v8 = iadd v6, v4
    v9 = icmp ult v8, v0
    brif v9, block1(v8), block2(v3, v5)
block2(v10: i64, v11: i8):
    v12 = iadd v2, v10
    v13 = load.i8 notrap v12
    v14 = iadd v11, v13
    v15 = iadd v10, v4
    v16 = icmp ult v15, v1
    brif v16, block2(v15, v14), block3
block3:
    return v14
}
";

#[test]
fn check_discards_the_inputs_that_misuse_a_stack_slot() {
    for text in [SLOT, &beyond_the_model(SLOT)] {
        let check = |filled: &str, read: &str| {
            let params = [
                format!("--param=v0 = {filled}"),
                format!("--param=v1 = {read}"),
            ];
            let args = [
                "check",
                "-",
                "--count=40",
                UNHURRIED,
                &params[0],
                &params[1],
            ];
            let ran = run(&args, text);
            assert!(!ran.out.contains("differs"), "{}", ran.out);
            let tally = ran.out + &ran.err;
            let causes = ["an access outside a stack slot", "misusing", "a fault"];
            let discarded = causes.map(|why| counted(&tally, &format!("discarded for {why}")));
            [counted(&tally, "inputs compared"), discarded.iter().sum()]
        };
        assert_eq!(check("1..=64", "1..=v0"), [40, 0]);
        assert_eq!(check("65", "1..=64"), [0, 40]);
        assert_eq!(check("65..100000000", "1..=64"), [0, 40]);
        assert_eq!(check("64", "65..200"), [0, 40]);
        assert_eq!(check("8", "9..=64"), [0, 40]);
        assert!(succeed(&["check", "-", UNHURRIED], text).contains(" agrees"));
    }
}

#[test]
fn check_discards_the_inputs_whose_outcome_holds_the_address_of_a_slot() {
    let text = SLOT
        .replace("-> i8", "-> i64")
        .replace("return v14", "return v12");
    let ran = run(
        &["check", "-", "--param=v0 = 64", "--param=v1 = 1..=64"],
        &text,
    );
    assert_rejected(&ran, "0 inputs compared, 300 discarded for misusing");
}

#[test]
fn code_that_writes_wildly_gets_a_message() {
    // It starts beyond the inaccessible part of the stack, and overwrites its callers.
    let wild = SLOT.replace("v3 = iconst.i64 0", "v3 = iconst.i64 0x2_0100");
    let text = format!("test run\n{wild}; print: %slot(-1, 1)\n; param: v0 = -1");
    assert_rejected(&run(&["run", "-"], &text), "wrote outside");
    assert_rejected(&run(&["check", "-"], &text), "outside a stack slot");
    // `check` puts 16 KiB behind the slot.
    let hidden = beyond_the_model(&text.replace("0x2_0100", "0x2_4100"));
    assert_rejected(&run(&["check", "-", UNHURRIED], &hidden), "wrote outside");
    let ran = test(&text);
    assert!(ran.code == Some(1) && ran.out.contains("wrote outside"));
}
