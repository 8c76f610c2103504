//! Prints a kernel as a whole C program: its data, repeated calls and a checksum.

use super::c;
use crate::layout::{Arg, Layout, PAGE};
use crate::{Kernel, Size, Style};

/// Keeps a loop from becoming a call to `memset`.
const NO_LIBRARY: &str = "__attribute__((no_builtin))";

pub fn program(kernel: &'static Kernel, style: Style, size: Size) -> String {
    let layout = Layout::apart(kernel, size);
    let (setup, callee) = (&kernel.setup, kernel.program(style));

    // Volatile arguments keep the compiler from specialising the kernel to them.
    let mut variables = String::new();
    let (mut args, mut setup_args) = (Vec::new(), Vec::new());
    for (param, arg) in callee.params().iter().zip(layout.args(style)) {
        let ty = c::type_of(param);
        let value = match arg {
            Arg::Bits(bits) => c::constant(param.ty, bits),
            Arg::Address(offset) => format!("({ty})(memory + {offset})"),
        };
        let name = format!("arg_{}", param.name);
        variables += &format!("static {ty} volatile {name} = {value};\n");
        if setup
            .params()
            .iter()
            .any(|shared| shared.name == param.name)
        {
            setup_args.push(name.clone());
        }
        args.push(name);
    }

    let (mut save, mut restore) = (String::new(), String::new());
    if kernel.consumes_input {
        variables += "static _Alignas(8) u8 saved[sizeof memory];\n";
        for range in &layout.written {
            let (start, words) = (range.start, range.len().div_ceil(8));
            save += &format!("    copy(saved + {start}, memory + {start}, {words});\n");
            restore += &format!("        copy(memory + {start}, saved + {start}, {words});\n");
        }
    }

    format!(
        r#"{prelude}
{NO_LIBRARY}{kernel_function}
{NO_LIBRARY}{setup_function}
static _Alignas({PAGE}) u8 memory[{bytes}];
{variables}
// Volatile, so that it does not become a call to a library that may be missing.
static inline void copy(u8* to, u8* from, usize words) {{
    typedef volatile u64 __attribute__((may_alias)) word;
    for (usize i = 0; i < words; i++) ((word*)to)[i] = ((word*)from)[i];
}}

// Fills the arrays, calls the kernel `times` times, and hashes its last result and the memory.
#ifdef __wasm__
__attribute__((export_name("run")))
#endif
u64 run(u32 times) {{
    u64 hash = 0;
    {setup_name}({setup_args});
{save}    for (u32 i = 0; i < times; i++) {{
{restore}        hash = {callee_name}({args});
    }}
    for (usize i = 0; i < sizeof memory; i++) hash = hash * 31 + memory[i];
    return hash;
}}
"#,
        prelude = c::prelude(),
        kernel_function = c::function(callee),
        setup_function = c::function(setup),
        bytes = layout.bytes,
        setup_name = setup.name,
        setup_args = setup_args.join(", "),
        callee_name = callee.name,
        args = args.join(", "),
    )
}
