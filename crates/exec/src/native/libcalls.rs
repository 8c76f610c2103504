//! The functions that Cranelift calls in place of instructions that a target lacks.

// Only their addresses are taken. The linker drops libm unless something names it, and the JIT
// would then not find them.
unsafe extern "C" {
    fn ceil();
    fn ceilf();
    fn floor();
    fn floorf();
    fn trunc();
    fn truncf();
    fn nearbyint();
    fn nearbyintf();
    fn fma();
    fn fmaf();
}

/// The name and address of each.
pub fn symbols() -> Vec<(&'static str, *const u8)> {
    vec![
        ("ceil", ceil as _),
        ("ceilf", ceilf as _),
        ("floor", floor as _),
        ("floorf", floorf as _),
        ("trunc", trunc as _),
        ("truncf", truncf as _),
        ("nearbyint", nearbyint as _),
        ("nearbyintf", nearbyintf as _),
        ("fma", fma as _),
        ("fmaf", fmaf as _),
        #[cfg(target_arch = "x86_64")]
        ("__cranelift_x86_pshufb", x86::pshufb as _),
    ]
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::__m128i;
    use std::mem::transmute;

    /// The SSSE3 instruction, for code that may use only SSE2.
    #[allow(
        improper_ctypes_definitions,
        reason = "System V passes it in a vector register"
    )]
    pub extern "C" fn pshufb(table: __m128i, indices: __m128i) -> __m128i {
        // SAFETY: both types are 16 bytes, of which every pattern is valid.
        let [table, indices] =
            [table, indices].map(|v| unsafe { transmute::<__m128i, [u8; 16]>(v) });
        let picked = indices.map(|i| {
            if i < 0x80 {
                table[usize::from(i % 16)]
            } else {
                0
            }
        });
        // SAFETY: as above.
        unsafe { transmute(picked) }
    }
}
