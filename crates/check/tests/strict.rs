//! Each rule about flags, merges and source locations catches a rewrite that breaks it, although the
//! rewrite leaves the function's outcome alone as it is written.
//!
//! A rewrite replaces text. It adds instructions only behind those whose numbers matter.

use clif_loopopt_check::{Checker, Kind};
use std::sync::Arc;

type Edits<'a> = &'a [(&'a str, &'a str)];

fn edited(text: &str, edits: Edits) -> String {
    edits.iter().fold(text.to_owned(), |text, (old, new)| {
        assert_eq!(text.matches(old).count(), 1, "`{old}` in {text}");
        text.replace(old, new)
    })
}

/// A checker of the pass that makes `edits` to `case`.
fn checker(case: &str, edits: Edits, target: Option<&str>) -> Checker {
    let output = cranelift_reader::parse_functions(&edited(case, edits)).unwrap();
    let isa = clif_loopopt_exec::isa(target, &[]).unwrap();
    Checker::of_pass(
        isa,
        Arc::new(move |func, _, _| {
            *func = output[0].clone();
            Vec::new()
        }),
    )
}

#[track_caller]
fn assert_passes(case: &str, edits: Edits) {
    let (transcript, fault) = checker(case, edits, None).replay(case).unwrap();
    assert!(fault.is_none(), "{transcript}");
}

#[track_caller]
fn assert_caught(case: &str, edits: Edits, kind: Kind, symptom: &str) {
    assert_passes(case, &[]);
    let (transcript, fault) = checker(case, edits, None).replay(case).unwrap();
    let is_expected = fault.is_some_and(|it| it.kind == kind && it.detail.contains(symptom));
    assert!(is_expected, "{transcript}");
}

#[track_caller]
fn assert_discarded(case: &str, target: Option<&str>) {
    let error = checker(case, &[], target).replay(case).unwrap_err();
    assert!(error.to_string().contains("no defined result"), "{error}");
}

/// A record with a key and a value of 32 bits each. The value becomes the key plus its old self.
const RECORD: &str = "function %subject(i64, i64) -> i32 {
    region0 = 0 \"key\"
    region1 = 1 \"value\"
block0(v0: i64, v1: i64):
    v2 = load.i32 notrap readonly region0 v1
    v3 = load.i32 notrap region1 v1+4
    v4 = iadd v2, v3
    store notrap region1 v4, v1+4
    return v4
}
; case args data+66
; case data 66 01 02 03 04 05 06 07 08";

const LOAD_KEY: &str = "v2 = load.i32 notrap readonly region0 v1";
const WIDE_KEY: &str = "v9 = load.i64 notrap region0 v1\n v2 = ireduce.i32 v9";

#[test]
fn aligned_that_is_false() {
    let claim = ("load.i32 notrap region1", "load.i32 notrap aligned region1");
    assert_caught(RECORD, &[claim], Kind::Flag, "misaligned");
    assert_passes(&RECORD.replace("66", "68"), &[claim]);
}

#[test]
fn aligned_that_only_the_place_of_a_slot_makes_true() {
    let case = "function %subject(i64, i64) {
        ss0 = explicit_slot 16, align = 8
    block0(v0: i64, v1: i64):
        v2 = stack_addr.i64 ss0
        v3 = splat.i64x2 v1
        store notrap v3, v2
        return
    }
    ; case args 1";
    let claim = ("notrap", "notrap aligned");
    assert_caught(case, &[claim], Kind::Flag, "misaligned");
    assert_passes(case, &[claim, ("align = 8", "align = 16")]);
}

#[test]
fn false_aligned_of_the_original_stays_on_its_own_instruction() {
    let case = edited(
        RECORD,
        &[("notrap region1 v1", "notrap aligned region1 v1")],
    );
    assert_passes(&case, &[("iadd v2, v3", "iadd v3, v2")]);
    let copy = "v5 = load.i32 notrap aligned region1 v1+4\n return v5";
    assert_caught(&case, &[("return v4", copy)], Kind::Flag, "misaligned");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn false_aligned_that_stock_code_does_not_survive_is_discarded() {
    let case = "function %subject(i64, i64) {
    block0(v0: i64, v1: i64):
        v2 = splat.i64x2 v1
        v3 = load.i64x2 notrap aligned v1
        v4 = iadd v2, v3
        store notrap v4, v1
        return
    }
    ; case args data+8";
    assert_discarded(case, Some("x86_64"));
}

#[test]
fn notrap_that_is_false() {
    let case = "function %subject(i64, i64) -> i8 {
    block0(v0: i64, v1: i64):
        v2 = load.i8 v1
        return v2
    }
    ; case args data+16384";
    assert_caught(case, &[("i8 v1", "i8 notrap v1")], Kind::Flag, "`notrap`");
}

#[test]
fn readonly_on_a_byte_that_is_written_before_or_after() {
    let wide = WIDE_KEY.replace("notrap", "notrap readonly");
    assert_caught(RECORD, &[(LOAD_KEY, &wide)], Kind::Flag, "`readonly`");
    let reload = "v5 = load.i32 notrap readonly region1 v1+4\n return v5";
    assert_caught(RECORD, &[("return v4", reload)], Kind::Flag, "`readonly`");
    assert_discarded(&edited(RECORD, &[("return v4", reload)]), None);
}

#[test]
fn byte_of_another_region_may_be_loaded_but_not_used() {
    let wide = (LOAD_KEY, WIDE_KEY);
    assert_passes(RECORD, &[wide]);
    let upper = "v7 = iconst.i8 32\n v8 = ushr v9, v7\n v3 = ireduce.i32 v8";
    let edits = [wide, ("v3 = load.i32 notrap region1 v1+4", upper)];
    assert_caught(RECORD, &edits, Kind::Flag, "alias region");
    assert_discarded(&edited(RECORD, &[wide]), None);
}

#[test]
fn byte_stored_through_two_regions() {
    let again = "store notrap region0 v4, v1+4\n return v4";
    assert_caught(RECORD, &[("return v4", again)], Kind::Flag, "regions");
}

/// `if v2 { *v1 } else { 0 }`, where `v1` is null and only the branch keeps the load from it.
const BRANCH: &str = "function %subject(i64, i64, i64) -> i64 {
block0(v0: i64, v1: i64, v2: i64):
    brif v2, block1(v1), block2
block1(v3: i64):
    v4 = iconst.i64 8
    v5 = iadd v3, v4
    v6 = load.i64 notrap readonly v5
    return v6
block2:
    return v2
}
; case args 0 0";

const MOVABLE: (&str, &str) = ("readonly v5", "readonly can_move v5");

#[test]
fn can_move_on_a_load_that_control_never_reaches() {
    let direct = ("iadd v3", "iadd.i64 v1");
    assert_caught(BRANCH, &[MOVABLE, direct], Kind::Flag, "`can_move`");
    let mutable = ("readonly v5", "can_move v5");
    assert_caught(BRANCH, &[mutable, direct], Kind::Flag, "`can_move`");
    assert_discarded(&edited(BRANCH, &[MOVABLE, direct]), None);
}

#[test]
fn can_move_behind_a_constant_block_parameter() {
    assert_caught(BRANCH, &[MOVABLE], Kind::Flag, "`can_move`");
    let varying = (
        "return v2",
        "brif.i64 v2, block1(v0), block3\nblock3:\n return v2",
    );
    assert_passes(BRANCH, &[MOVABLE, varying]);
}

#[test]
fn can_move_behind_a_check_that_became_pure() {
    let checked = ("iadd v3, v4", "uadd_overflow_trap v3, v4, user1");
    let case = edited(BRANCH, &[MOVABLE, checked]);
    assert_caught(&case, &[(checked.1, checked.0)], Kind::Flag, "`can_move`");
}

#[test]
fn can_move_behind_another_movable_load() {
    let pointer = ("iadd v3, v4", "load.i64 notrap readonly v0+128");
    let case = edited(BRANCH, &[MOVABLE, pointer]);
    let freed = ("readonly v0", "readonly can_move v0");
    assert_caught(&case, &[freed], Kind::Flag, "`can_move`");
}

#[test]
fn can_move_behind_a_load_that_cranelift_merges() {
    let case = edited(
        BRANCH,
        &[MOVABLE, ("iadd v3, v4", "load.i64 notrap v0+128")],
    );
    let hoisted = ("brif v2", "v9 = load.i64 notrap v0+128\n brif v2");
    assert_caught(
        &case,
        &[hoisted],
        Kind::Flag,
        "mid-end, it has a `can_move`",
    );
}

#[test]
fn can_move_that_is_only_safe_where_cranelift_puts_it() {
    let case = "function %subject(i64, i64) -> i64 {
    block0(v0: i64, v1: i64):
        jump block1(v1, v1)
    block1(v2: i64, v3: i64):
        v4 = load.i64 notrap v0+128
        brif v4, block2, block3(v3)
    block2:
        v5 = load.i64 notrap v0+128
        v6 = load.i64 notrap readonly can_move v5
        jump block3(v6)
    block3(v7: i64):
        v8 = iconst.i64 1
        v9 = isub.i64 v2, v8
        brif v9, block1(v9, v7), block4
    block4:
        return v7
    }
    ; case args 3";
    assert_passes(case, &[("return", "nop\n return")]);
    let hoisted = ("jump block1", "v20 = load.i64 notrap v0+128\n jump block1");
    assert_caught(case, &[hoisted], Kind::Flag, "mid-end, it has a `notrap`");
}

#[test]
fn load_without_a_region_that_cranelift_merges_across_a_store() {
    let case = "function %subject(i64, i64, i64) -> i8 {
        region0 = 0 \"heap\"
    block0(v0: i64, v1: i64, v2: i64):
        istore8 notrap region0 v2, v1
        v3 = load.i8 notrap v1
        return v3
    }
    ; case args data+0 7";
    let earlier = [("istore8", "v9 = load.i8 notrap v1\n istore8")];
    assert_caught(case, &earlier, Kind::Differs, "mid-end, it returns [0]");
    assert_discarded(&edited(case, &earlier), None);
}

/// Writes a byte of the table back, unless `v1` says to invert it.
const WRITE_BACK: &str = "function %subject(i64, i8) {
    gv0 = symbol %table
block0(v0: i64, v1: i8):
    v2 = symbol_value.i64 gv0
    v3 = load.i8 v2
    v4 = bxor v3, v1
    @10 store user1 v4, v2
    return
}
; case table 01 02
; case args 0";

#[test]
fn trapping_store_that_cranelift_deletes() {
    let folded = [("user1 v4", "user1 v3")];
    assert_caught(WRITE_BACK, &folded, Kind::Differs, "mid-end, it returns");
    assert_discarded(&edited(WRITE_BACK, &folded), None);
}

#[test]
fn trap_whose_location_goes_with_a_dead_store() {
    let again = [("return", "@20 store user1 v1, v2\n return")];
    let symptom = "mid-end, it traps with user1 at @0020";
    assert_caught(WRITE_BACK, &again, Kind::Differs, symptom);
    assert_passes(&edited(WRITE_BACK, &again), &[("v3, v1", "v1, v3")]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn trap_whose_location_goes_when_its_load_is_folded() {
    let case = "function %subject(i64, i64) -> i64 {
    block0(v0: i64, v1: i64):
        @10 v2 = load.i64 v1
        @20 v3 = isub v2, v1
        return v3
    }
    ; case args 0";
    let folded = [("isub v2, v1", "iadd v1, v2")];
    assert_caught(case, &folded, Kind::Machine, "at @0020");
    assert_passes(&edited(case, &folded), &[("@20", "@30")]);
}

/// Reads a flag, and then waits for it. Only the store to the slot keeps the two loads apart.
const SPIN: &str = "function %subject(i64, i64) -> i64 {
    ss0 = explicit_slot 8
block0(v0: i64, v1: i64):
    v2 = stack_addr.i64 ss0
    v3 = load.i64 notrap v1+40
    jump block1
block1:
    store.i64 notrap v0, v2
    v4 = load.i64 notrap v1+40
    brif v4, block2, block1
block2:
    return v3
}
; case args data+0";

const NO_STORE: [(&str, &str); 1] = [("store.i64 notrap v0, v2", "nop")];

#[test]
fn volatile_load_that_cranelift_merges() {
    let case = format!("{SPIN}\n; case volatile");
    assert_caught(&case, &NO_STORE, Kind::Forbidden, "spins without polling");
    let set = format!("{case}\n; case data 40 01");
    assert_caught(&set, &NO_STORE, Kind::Forbidden, "lost a volatile access");
    assert_passes(&edited(&set, &NO_STORE), &[("return", "nop\n return")]);
}

#[test]
fn poll_that_cranelift_merges() {
    let case = SPIN.replace("v1+40", "v0+40") + "\n; case describes-context";
    assert_caught(&case, &NO_STORE, Kind::Forbidden, "spins without polling");
    let set = format!("{case}\n; case context 40 1");
    assert_caught(&set, &NO_STORE, Kind::Forbidden, "lost a poll");
    assert_passes(&edited(&set, &NO_STORE), &[("return", "nop\n return")]);
}
