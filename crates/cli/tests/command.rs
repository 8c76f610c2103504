//! The command, as scripts use it.

use std::io::Write;
use std::process::{Command, Stdio};

const SUM: &str = "function %sum(i32) -> i32 {
block0(v0: i32):
    v1 = iconst.i32 0
    jump block1(v1, v1)

block1(v2: i32, v3: i32):
    v4 = imul v2, v2
    v5 = bxor v3, v4
    v6 = iconst.i32 1
    v7 = iadd v2, v6
    v8 = icmp ult v7, v0
    brif v8, block1(v7, v5), block2

block2:
    return v5
}
";

/// A loop that the pass improves.
const FILL: &str = include_str!("../../../filetests/runner/fast-loop.clif");

struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

fn run_command(command: &mut Command, input: &[u8]) -> Ran {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    // A command that rejects its arguments does not read.
    let _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        code: output.status.code(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_clif-loopopt"));
    command.args(args).env_remove("CRANELIFT_TEST_BLESS");
    command
}

fn run(args: &[&str], input: &str) -> Ran {
    run_command(&mut command(args), input.as_bytes())
}

/// Runs `text` as a filetest.
fn test(text: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    run(&["test", file.path().to_str().unwrap()], "")
}

#[track_caller]
fn succeed(args: &[&str], input: &str) -> String {
    let ran = run(args, input);
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran.out
}

#[track_caller]
fn assert_rejected(ran: &Ran, cause: &str) {
    assert!(matches!(ran.code, Some(1 | 2)), "{:?}", ran.code);
    assert!(
        ran.err.contains(cause) && !ran.err.contains("panicked"),
        "{}",
        ran.err
    );
    assert_eq!(ran.out, "");
}

#[test]
fn opt_keeps_names_and_order_and_adds_no_header() {
    let input = [
        SUM,
        &SUM.replace("%sum", "u3:4"),
        &SUM.replace("%sum", "%a"),
    ]
    .concat();
    let output = succeed(&["opt", "-"], &input);
    assert!(output.starts_with("function %sum"));
    let functions = cranelift_reader::parse_functions(&output).unwrap();
    let names: Vec<_> = functions.iter().map(|func| func.name.to_string()).collect();
    assert_eq!(names, ["%sum", "u3:4", "%a"]);
}

#[test]
fn opt_narrows_the_header_and_keeps_the_calls() {
    let header = "test run\ntest analyze\ntest optimize precise-output\nset enable_pinned_reg\ntarget x86_64\ntarget riscv64\n";
    let input = format!("{header}{SUM}; check: imul\n; run: %sum(4) == 12\n; print: %sum(3)\n");
    let args = [
        "opt",
        "--target",
        "aarch64 has_lse",
        "--set",
        "has_fp16=true",
        "--set",
        "enable_verifier=false",
        "-",
    ];
    let output = succeed(&args, &input);
    let header = "test run\ntest optimize\nset enable_pinned_reg\nset opt_level=speed\nset enable_verifier=false\ntarget aarch64 has_lse has_fp16\n\nfunction";
    assert!(output.starts_with(header), "{output}");
    assert!(
        output.ends_with("}\n; run: %sum(4) == 12\n; print: %sum(3)\n"),
        "{output}"
    );
    assert_eq!(
        succeed(&["run", "--stock", "-"], &succeed(&["opt", "-"], &input)),
        "%sum(3) -> 5\n"
    );
}

#[test]
fn opt_keeps_what_cranelifts_printer_loses() {
    let input = "function %f(i64) -> i8 {
        gv0 = symbol colocated u1:7+1 ; embedder: constant gv0 = i16 0x0902
    block0(v0: i64):
        jump block2
    block1:
        return v4
    block2:
        v1 = symbol_value.i64 gv0
        v2 -> v1
        v3 = iadd.i64 v2, v0
        @00ab v4 = load.i8 v3 ; embedder: volatile
        jump block1
    }
    ; run: %f(0) == 9";
    let output = succeed(&["opt", "-"], input);
    for kept in [
        "symbol colocated u1:7+1",
        "@00ab",
        "v3\n    ; embedder: volatile",
        "gv0 = i8 2 9",
    ] {
        assert!(output.contains(kept), "{output}");
    }
    assert_eq!(succeed(&["opt", "-"], &output), output);
    succeed(&["run", "-"], &output);
}

#[test]
fn opt_passes_dynamic_vectors_through() {
    let input = "function %f(i32) -> i32x4 {
    gv0 = dyn_scale_target_const.i32x4
    dt0 = i32x4*gv0
block0(v0: i32):
    v1 = splat.dt0 v0
    v2 = extract_vector v1, 0
    return v2
}
";
    assert_eq!(succeed(&["opt", "--target", "aarch64", "-"], input), input);
}

#[test]
fn line_endings_and_tabs_change_nothing() {
    let input = format!("test run\ntarget x86_64\n{SUM}; print: %sum(4)\n");
    for subcommand in ["opt", "analyze", "run", "compile"] {
        let expected = succeed(&[subcommand, "-"], &input);
        for variant in [
            input.replace('\n', "\r\n"),
            input.replace(' ', "\t"),
            input.trim_end().to_owned(),
        ] {
            assert_eq!(succeed(&[subcommand, "-"], &variant), expected);
        }
    }
}

#[test]
fn analyze_prints_and_draws_recurrences_and_counts() {
    let report = succeed(&["analyze", "-"], SUM);
    assert!(
        report.contains("v7 = {1,+,1}<block1>") && report.contains("trip count"),
        "{report}"
    );

    let graph = succeed(&["analyze", "--dot", "-"], &SUM.repeat(2));
    for part in [
        "subgraph cluster_f1_block1 {",
        "loop block1\\lback edges: ",
        "; v7 = {1,+,1}<block1>\\l",
        "f0_block1 -> f0_block1 [style=dashed, constraint=false]\n",
        "f1_block1 -> f1_block2\n",
    ] {
        assert!(graph.contains(part), "{graph}");
    }
    assert_eq!(graph.matches("{\n").count(), graph.matches("\n}").count());
}

#[test]
fn remarks_go_to_standard_error_as_text_or_json() {
    let input = SUM.replace("v3: i32):\n", "v3: i32): ; embedder: skip\n@002a");
    let plain = run(&["opt", "-"], &input);
    let text = run(&["opt", "--remarks", "-"], &input);
    assert_eq!((plain.err.as_str(), &plain.out), ("", &text.out));
    let message = "block1 @002a: no fast-loop: the embedder skips it";
    assert_eq!(text.err, format!("<stdin>:6: %sum {message}\n"));

    let first_remark = |input| -> serde_json::Value {
        let remarks = run(&["opt", "--remarks=json", "-"], input).err;
        serde_json::from_str(remarks.lines().next().unwrap()).unwrap()
    };
    let declined = serde_json::json!({
        "file": "<stdin>", "line": 6, "function": "%sum", "header": "block1", "srcloc": 42,
        "message": message, "outcome": "declined",
        "transform": "fast-loop", "reason": "the embedder skips it",
    });
    assert_eq!(first_remark(&input), declined);
    let applied = first_remark(FILL);
    assert_eq!(applied["outcome"], "applied");
    assert!(
        applied["transforms"]
            .as_array()
            .unwrap()
            .contains(&"remove-checks".into())
    );
    assert!(applied["levels"][0]["copies"].is_u64() && applied["srcloc"].is_null());
}

#[test]
fn transforms_can_be_switched_off() {
    let opt = |options: &[&str], input: &str| succeed(&[&["opt", "-"], options].concat(), input);
    let without = opt(&["--disable", "unroll,vectorize"], FILL);
    assert_ne!(without, opt(&[], FILL));
    assert_eq!(
        without,
        opt(&[], &format!("; disable: unroll, vectorize\n{FILL}"))
    );
    assert_eq!(
        without,
        opt(
            &["--disable", "vectorize"],
            &format!("{FILL}; disable: unroll")
        )
    );

    let stock = cranelift_reader::parse_functions(FILL).unwrap()[0].to_string();
    assert!(opt(&["--stock"], FILL).ends_with(&stock) && !without.ends_with(&stock));
}

#[test]
fn analyze_takes_what_is_valid_for_any_target() {
    for (setting, inst) in [
        ("preserve_frame_pointers", "get_frame_pointer.i64"),
        ("enable_pinned_reg", "get_pinned_reg.i64"),
        ("opt_level=none", "stack_addr.i32 ss0\nv1 = load.i8 v0"),
    ] {
        let input = format!(
            "set {setting}\nfunction %f() {{\nss0 = explicit_slot 4\nblock0:\nv0 = {inst}\nreturn\n}}"
        );
        assert!(succeed(&["analyze", "-"], &input).contains("no loops"));
    }
}

#[test]
fn compile_disassembles_on_request() {
    let plain = succeed(&["compile", "--stock", "--target", "aarch64", "-"], SUM);
    assert!(
        plain.starts_with("function %sum: ") && plain.ends_with(" bytes\n"),
        "{plain}"
    );
    for (target, multiply) in [
        ("x86_64", "imull"),
        ("aarch64", "mul w"),
        ("riscv64", "mulw"),
    ] {
        let code = succeed(&["compile", "-D", "--stock", "--target", target, "-"], SUM);
        assert!(code.contains(multiply), "{code}");
    }
}

#[test]
fn run_reports_each_wrong_call() {
    let ran = run(
        &["run", "-"],
        &format!("{SUM}; run: %sum(4) == 1\n; run: %sum(4) == 12\n"),
    );
    assert_rejected(
        &ran,
        "<stdin>:17: `run: %sum(4) == 1` failed: got 12\nerror: 1 of 2 calls failed",
    );
}

#[test]
fn bad_input_gets_file_line_and_cause() {
    let cases = [
        (
            SUM.replace("bxor", "bxr"),
            "<stdin>:8: Unknown opcode: 'bxr'",
        ),
        (
            SUM.replace("v3, v4", "v3, v7"),
            "<stdin>:8: uses value v7 from non-dominating inst",
        ),
        (SUM.replace("return v5", "return v8"), "<stdin>:15: "),
        (SUM.replace("block2\n", "block3\n"), "<stdin>:12: "),
        (SUM.replace('}', ""), "expected block header"),
        (
            "\nfunction %f() {\n}".to_owned(),
            "<stdin>:2: %f has no blocks",
        ),
        (
            SUM.replace('\n', "\r"),
            "<stdin>:1: a carriage return without",
        ),
        (
            SUM.replace("v6", "v4000000000"),
            "<stdin>:9: the number of `v4000000000` is above",
        ),
        ("target z80".to_owned(), "<stdin>:1: "),
    ];
    for subcommand in ["opt", "analyze", "compile", "run"] {
        for (input, cause) in &cases {
            assert_rejected(&run(&[subcommand, "-"], input), cause);
        }
        assert_rejected(
            &run(&[subcommand, "absent.clif"], ""),
            "cannot read absent.clif",
        );
        assert_rejected(
            &run_command(&mut command(&[subcommand, "-"]), b"\xff\xfe"),
            "UTF-8",
        );
    }
    // Cranelift's back end panics on this.
    let wide = "\nfunction %f(i128) system_v {\nblock0(v0: i128):\nreturn\n}";
    assert_rejected(
        &run(&["compile", "--target", "x86_64", "-"], wide),
        "<stdin>:2: cannot compile %f",
    );
}

#[test]
fn bad_options_are_named() {
    for (option, value, cause) in [
        ("--target", "z80", "unknown target `z80`"),
        ("--target", "", "the target is empty"),
        (
            "--target",
            "aarch64 has_avx",
            "cannot apply `has_avx` to aarch64",
        ),
        ("--set", "opt_level=fast", "cannot apply `opt_level=fast`"),
        ("--disable", "unrol", "invalid value 'unrol'"),
    ] {
        for subcommand in ["opt", "test"] {
            assert_rejected(&run(&[subcommand, option, value, "-"], SUM), cause);
        }
    }
}

#[test]
fn test_searches_directories_and_counts() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    let test = || run(&["test", directory.path().to_str().unwrap()], "");
    std::fs::create_dir(directory.path().join("below")).unwrap();
    write(
        "below/good.clif",
        &format!("test run\n{SUM}; run: %sum(4) == 12"),
    );
    write(
        "other.clif",
        &format!("test run\ntarget s390x\n{SUM}; run: %sum(4) == 12"),
    );
    write("notes.txt", "not CLIF");
    let ran = test();
    let summary = "skipped 1: there is no way to run s390x code here\n\
        tests: 1 passed, 0 failed, 1 skipped\n\
        files: 1 passed, 0 failed, 1 skipped; 1 executed as machine code\n";
    assert_eq!((ran.code, ran.out.as_str()), (Some(0), summary));

    write("bad.clif", "not CLIF");
    let ran = test();
    assert_eq!(ran.code, Some(1));
    assert!(
        ran.out.contains("bad.clif:1: expected 'function'")
            && ran.out.contains("1 passed, 1 failed"),
        "{}",
        ran.out
    );
    assert_rejected(&run(&["test", "absent"], ""), "absent");
}

#[test]
fn a_missing_emulator_is_a_skip_except_in_ci() {
    let foreign = if cfg!(target_arch = "aarch64") {
        "riscv64"
    } else {
        "aarch64"
    };
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("t.clif");
    std::fs::write(
        &path,
        format!("test run\ntarget {foreign}\n{SUM}; run: %sum(4) == 12"),
    )
    .unwrap();
    let mut bare = command(&["test", path.to_str().unwrap()]);
    bare.env("PATH", directory.path());
    let advice = format!("install Debian's qemu-user gcc-{foreign}-linux-gnu");

    let ran = run_command(bare.env_remove("CI"), b"");
    assert!(
        ran.code == Some(0) && ran.out.contains(&advice) && ran.out.contains("0 failed, 1 skipped"),
        "{}",
        ran.out
    );
    let ran = run_command(bare.env("CI", "true"), b"");
    assert!(
        ran.code == Some(1) && ran.out.contains(&advice) && ran.out.contains("1 failed, 0 skipped"),
        "{}",
        ran.out
    );
}

#[test]
fn print_stages_shows_each_change_and_leaves_the_output_alone() {
    let ran = run(&["opt", "--print-stages", "-"], FILL);
    assert_eq!(ran.out, succeed(&["opt", "-"], FILL));
    let headings: Vec<_> = (ran.err.lines())
        .filter_map(|line| line.strip_prefix("; %fill after "))
        .collect();
    assert!(headings.ends_with(&["fast-loop", "clean"]), "{headings:?}");
    let blocks = |text: &str| {
        let last = cranelift_reader::parse_functions(text).unwrap().pop();
        last.unwrap().layout.blocks().count()
    };
    let (_, last) = ran.err.split_once("after clean\n").unwrap();
    assert_eq!(blocks(last), blocks(&ran.out));

    let closed = SUM.replace("bxor v3, v4", "iadd v3, v2");
    let ran = run(&["opt", "--print-stages", "-"], &closed);
    assert!(
        ran.err
            .starts_with("; %sum after closed-form\nfunction %sum")
    );
    assert_eq!(
        run(&["opt", "--print-stages", "--stock", "-"], FILL).err,
        ""
    );
}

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
    let ran = run(&["check", "-"], &promising);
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
    let again = run(&["check", "-", "--seed", seed, "--count", "1"], &promising);
    assert_eq!(again.out, ran.out);

    let apart = succeed(&["check", "-", "--param", "v1 = i32[v2] apart"], &promising);
    assert!(apart.ends_with("agrees: 300 inputs compared\n"), "{apart}");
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
    assert_eq!(ran.code, Some(1));
    let expected = "it gives 0, where the original gives trap heap_oob\n  v0 = 0\n  v1 = 1";
    assert!(ran.out.contains(expected), "{}", ran.out);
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
        "discarded for a fault",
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
    let out = succeed(
        &["check", "-", "--count", "12", "--param", "v0 = 0..2"],
        spin,
    );
    let counts = ["inputs compared", "discarded at the time"].map(|what| counted(&out, what));
    assert!(
        !counts.contains(&0) && counts.iter().sum::<u64>() == 12,
        "{out}"
    );
    let never = run(&["check", "-", "--count", "2", "--param", "v0 = 1"], spin);
    assert_rejected(&never, "0 inputs compared, 2 discarded at the time limit");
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
    let check = |filled: &str, read: &str| {
        let (filled, read) = (format!("v0 = {filled}"), format!("v1 = {read}"));
        let args = [
            "check",
            "-",
            "--count=40",
            "--param",
            &filled,
            "--param",
            &read,
        ];
        let ran = run(&args, SLOT);
        assert!(!ran.out.contains("differs"), "{}", ran.out);
        let tally = ran.out + &ran.err;
        let discarded = ["discarded for misusing", "discarded for a fault"];
        let discarded: u64 = discarded.iter().map(|what| counted(&tally, what)).sum();
        [counted(&tally, "inputs compared"), discarded]
    };
    assert_eq!(check("1..=64", "1..=v0"), [40, 0]);
    assert_eq!(check("65", "1..=64"), [0, 40]);
    assert_eq!(check("65..100000000", "1..=64"), [0, 40]);
    assert_eq!(check("64", "65..200"), [0, 40]);
    assert_eq!(check("8", "9..=64"), [0, 40]);
    assert!(succeed(&["check", "-"], SLOT).contains(" agrees"));
}

#[test]
fn code_that_writes_wildly_gets_a_message() {
    // It starts beyond the inaccessible part of the stack, and overwrites its callers.
    let wild = SLOT.replace("v3 = iconst.i64 0", "v3 = iconst.i64 0x2_0100");
    let text = format!("test run\n{wild}; print: %slot(-1, 1)\n; param: v0 = -1");
    for subcommand in ["run", "check"] {
        assert_rejected(&run(&[subcommand, "-"], &text), "wrote outside");
    }
    let ran = test(&text);
    assert!(ran.code == Some(1) && ran.out.contains("wrote outside"));
}

#[test]
fn endless_recursion_fails_its_test() {
    let ran = test(
        "test interpret
        test run
        function %deep() {
            fn0 = %deep()
        block0:
            call fn0()
            return
        }
        ; print: %deep()",
    );
    assert_eq!(ran.code, Some(1));
    for part in ["nest too deeply", "outside any trap site", "2 failed"] {
        assert!(ran.out.contains(part), "{}", ran.out);
    }
}
