//! Finds and starts the cross linker and the emulator.

use super::driver;
use super::ledger::Ledger;
use crate::unavailable::Unavailable;
use anyhow::{Context, Result, ensure};
use cranelift_codegen::isa::TargetIsa;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// An architecture that can be emulated.
pub struct Guest {
    /// What Cranelift, qemu and Debian's cross compilers all call it.
    pub name: &'static str,
    /// What Debian's packages call it.
    debian: &'static str,
    /// Where Linux's `ucontext_t` holds the program counter.
    pub pc_offset: u32,
    /// The arguments to `-cpu` that could give a target's features, best first.
    cpus: fn(&dyn TargetIsa) -> Vec<String>,
}

static GUESTS: [Guest; 2] = [
    Guest {
        name: "aarch64",
        debian: "arm64",
        pc_offset: 440,
        // The architected cipher for pointer authentication is very slow to emulate.
        cpus: |_| vec!["max,pauth-impdef=on".to_owned()],
    },
    Guest {
        name: "riscv64",
        debian: "riscv64",
        pc_offset: 176,
        cpus: riscv_cpus,
    },
];

/// Whether there is an emulator for the architecture of `isa`, installed or not.
pub fn knows(isa: &dyn TargetIsa) -> bool {
    GUESTS.iter().any(|guest| guest.name == isa.name())
}

fn riscv_cpus(isa: &dyn TargetIsa) -> Vec<String> {
    const IN_RV64: [&str; 8] = ["m", "a", "f", "d", "zca", "zcd", "zicsr", "zifencei"];
    let mut cpu = "rv64".to_owned();
    let mut vector_bits = 128;
    for flag in isa
        .isa_flags()
        .iter()
        .filter(|flag| flag.as_bool() == Some(true))
    {
        let name = flag.name.trim_start_matches("has_");
        if let Some(bits) = name
            .strip_prefix("zvl")
            .and_then(|rest| rest.trim_end_matches('b').parse().ok())
        {
            vector_bits = u32::max(vector_bits, bits);
        } else if !IN_RV64.contains(&name) {
            cpu += &format!(",{name}=true");
        }
    }
    if cpu.contains(",v=") {
        cpu += &format!(",vext_spec=v1.0,vlen={vector_bits}");
    }
    // Older versions spell these extensions with a capital.
    let older = cpu.replace(",zfh", ",Zfh");
    vec![cpu, older]
}

/// Tools that are known to work for one target.
#[derive(Clone)]
pub struct Tools {
    pub guest: &'static Guest,
    cpu: String,
}

impl Tools {
    /// The tools for `isa`. They are tried out once in a process.
    pub fn find(isa: &dyn TargetIsa) -> Result<Tools, Unavailable> {
        static TRIED: Mutex<BTreeMap<Vec<String>, Result<Tools, Unavailable>>> =
            Mutex::new(BTreeMap::new());
        let Some(guest) = GUESTS.iter().find(|guest| guest.name == isa.name()) else {
            let architecture = isa.triple().architecture;
            return Err(Unavailable::Unsupported(format!(
                "{architecture} is not emulated"
            )));
        };
        if isa.pointer_bits() != 64 {
            return Err(Unavailable::Unsupported(format!(
                "there is no way to run {} code here: its pointers have 32 bits",
                isa.triple()
            )));
        }
        let mut tried = TRIED.lock().unwrap_or_else(PoisonError::into_inner);
        tried
            .entry((guest.cpus)(isa))
            .or_insert_with_key(|cpus| Tools::try_out(guest, cpus))
            .clone()
    }

    /// Links and runs an empty batch.
    fn try_out(guest: &'static Guest, cpus: &[String]) -> Result<Tools, Unavailable> {
        let Guest { name, debian, .. } = guest;
        let missing = |cause: anyhow::Error| {
            let packages = format!("qemu-user gcc-{name}-linux-gnu libc6-dev-{debian}-cross");
            Unavailable::NotInstalled(format!(
                "to run {name} code, install Debian's {packages} ({cause:#})"
            ))
        };
        let directory = tempfile::tempdir().map_err(|cause| missing(cause.into()))?;
        let mut tools = Tools {
            guest,
            cpu: String::new(),
        };
        let object = driver::object(guest, &[]).map_err(missing)?;
        let driver = tools
            .link(&object, &[], directory.path())
            .map_err(missing)?;
        let mut complaint = String::new();
        for cpu in cpus {
            tools.cpu.clone_from(cpu);
            let ledger = Ledger::new(&[], Duration::ZERO)
                .to_file()
                .map_err(missing)?;
            match succeed(tools.emulator(&driver, &[]).stdin(ledger)) {
                Ok(()) => return Ok(tools),
                Err(cause) if cause.to_string().contains("Property") => {
                    complaint = cause.to_string()
                }
                Err(cause) => return Err(missing(cause)),
            }
        }
        // qemu says: Property 'rv64-riscv-cpu.zcb' not found
        let property = complaint
            .split("Property '")
            .nth(1)
            .and_then(|rest| rest.split('\'').next());
        let feature = property.and_then(|property| property.rsplit('.').next());
        let feature = feature.unwrap_or(&complaint);
        Err(Unavailable::Unsupported(format!(
            "this qemu-{name} is too old for {feature}"
        )))
    }

    /// Links `object` and `others` into a program in `directory`.
    pub fn link(&self, object: &[u8], others: &[PathBuf], directory: &Path) -> Result<PathBuf> {
        let (input, output) = (directory.join("driver.o"), directory.join("driver"));
        std::fs::write(&input, object)?;
        let mut command = Command::new(format!("{}-linux-gnu-gcc", self.guest.name));
        // Relaxation would move the trap sites that Cranelift reported.
        command
            .args(["-static", "-s", "-Wl,--no-relax", "-o"])
            .args([&output, &input])
            .args(others)
            .arg("-lm");
        succeed(&mut command)?;
        Ok(output)
    }

    /// The command that emulates `driver`.
    pub fn emulator(&self, driver: &Path, options: &[&str]) -> Command {
        let mut command = Command::new(format!("qemu-{}", self.guest.name));
        command.args(["-cpu", &self.cpu]).args(options).arg(driver);
        // A core dump goes away with the driver.
        command.current_dir(driver.parent().unwrap_or(driver));
        command
    }
}

/// Runs `command`. If it fails, the error holds what it said.
pub fn succeed(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot start {name}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{name} ended with {}: {}",
        output.status,
        said.trim()
    );
    Ok(())
}
