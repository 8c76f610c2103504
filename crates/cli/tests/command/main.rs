//! The command, as scripts use it.

mod check;
mod streams;
mod support;

use support::{FILL, SUM, assert_rejected, command, run, run_command, succeed, test};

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
fn line_endings_tabs_and_a_byte_order_mark_change_nothing() {
    let input = format!("test run\ntarget x86_64\n{SUM}; param: v0 = 0..50\n; print: %sum(4)\n");
    for subcommand in ["opt", "analyze", "run", "compile", "check"] {
        let expected = succeed(&[subcommand, "-"], &input);
        for variant in [
            input.replace('\n', "\r\n"),
            input.replace(' ', "\t"),
            input.trim_end().to_owned(),
            format!("\u{feff}{input}"),
        ] {
            assert_eq!(succeed(&[subcommand, "-"], &variant), expected);
        }
    }
    assert_eq!(test(&format!("\u{feff}{input}")).code, Some(0));
}

/// What `Function::display` prints for a function that reads a data object of `cranelift-module`.
const DISPLAYED: &str = "function u0:0() -> i8 system_v {
    gv0 = symbol colocated userextname0
block0:
    v0 = symbol_value.i64 gv0
    v1 = load.i8 v0
    return v1
}
";

#[test]
fn a_displayed_symbol_compiles() {
    for input in [DISPLAYED, &DISPLAYED.replace("name0", "name7+8")] {
        for subcommand in [&["compile", "-D"][..], &["opt"], &["run"]] {
            for options in [&["-"][..], &["--stock", "-"]] {
                succeed(&[subcommand, options].concat(), input);
            }
        }
        succeed(&["analyze", "-"], input);
        let output = succeed(&["opt", "-"], input);
        assert!(output.contains("symbol colocated %userextname"), "{output}");
        let header = "test compile\ntest optimize\ntarget x86_64\ntarget aarch64\n";
        assert_eq!(test(&format!("{header}{input}")).code, Some(0));
    }
    let called = run(&["run", "-"], &format!("{DISPLAYED}; print: %f()"));
    assert_rejected(&called, "%userextname0_1 is not defined");
}

#[test]
fn a_displayed_symbol_is_no_callee_and_no_symbol_of_another_function() {
    let reader = |index: u8| {
        let declarations =
            format!("name0 ; embedder: constant gv0 = i8 {index}\nfn0 = u0:1() -> i8\n");
        let text = DISPLAYED.replace("name0\n", &declarations);
        text.replace("u0:0", &format!("u0:{index}")) + &format!("; run: %f() == {index}\n")
    };
    let input = reader(1) + &reader(2);
    succeed(&["run", "-"], &input);
    succeed(&["check", "-"], &input);
    succeed(&["run", "-"], &succeed(&["opt", "-"], &input));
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
        (
            "\ntarget aarch64_be".to_owned(),
            "<stdin>:2: Cranelift has no back end for `aarch64_be`",
        ),
        (
            format!("\nset bb_padding_log2_minus_one=60\n{SUM}"),
            "<stdin>:2: cannot apply `bb_padding_log2_minus_one=60`",
        ),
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
        ("--target", "aarch64_be", "no back end for `aarch64_be`"),
        ("--target", "arm64_32-apple-watchos", "no back end for"),
        ("--set", "bb_padding_log2_minus_one=60", "from 0 to 21"),
        ("--set", "log2_min_function_alignment=40", "from 0 to 12"),
        ("--target", "x86_64 probestack_size_log2=32", "from 4 to 30"),
        ("--disable", "unrol", "invalid value 'unrol'"),
    ] {
        for subcommand in ["opt", "test"] {
            assert_rejected(&run(&[subcommand, option, value, "-"], SUM), cause);
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_for_another_abi_is_compiled_but_not_run() {
    let input = format!("{SUM}; run: %sum(4) == 12");
    for (target, cause) in [
        ("x86_64-pc-windows-msvc", "convention of Windows"),
        (
            "x86_64 libcall_call_conv=windows_fastcall",
            "convention of Windows",
        ),
        ("aarch64-unknown-linux-gnu_ilp32", "pointers have 32 bits"),
    ] {
        let args = |subcommand| [subcommand, "--target", target, "-"];
        succeed(&args("compile"), &input);
        for subcommand in ["run", "check"] {
            assert_rejected(&run(&args(subcommand), &input), cause);
        }
    }
}

#[test]
fn test_searches_directories_and_counts() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    let test = || run(&["test", directory.path().to_str().unwrap()], "");
    std::fs::create_dir(directory.path().join("below")).unwrap();
    assert_rejected(&test(), "holds no *.clif file");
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
    assert!(
        headings.ends_with(&["fast-loop", "clean", "safeguard"]),
        "{headings:?}"
    );
    let blocks = |text: &str| {
        let last = cranelift_reader::parse_functions(text).unwrap().pop();
        last.unwrap().layout.blocks().count()
    };
    let (_, last) = ran.err.split_once("after safeguard\n").unwrap();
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
