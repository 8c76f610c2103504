//! The `test`, `set` and `target` lines at the top of a filetest.

use cranelift_codegen::isa::TargetIsa;

/// The header, as words. Cranelift's reader has checked them, but keeps only what they built.
#[derive(Default)]
pub struct Header {
    pub tests: Vec<Test>,
    /// The words of all `set` lines.
    pub settings: Vec<String>,
    pub targets: Vec<Target>,
}

/// A `test` line.
pub struct Test {
    pub line: usize,
    pub name: String,
    pub options: Vec<String>,
}

/// A `target` line.
pub struct Target {
    /// The triple and the features, with one space between words.
    pub words: String,
    /// The words of the `set` lines above it.
    pub settings: Vec<String>,
}

impl Header {
    /// Reads the `lines` ahead of the first function.
    pub fn parse(lines: &[&str]) -> Header {
        let mut header = Header::default();
        for (line, text) in (1..).zip(lines) {
            let code = text.split(';').next().unwrap_or_default();
            let mut words = code.split_whitespace().map(str::to_owned);
            match words.next().as_deref() {
                Some("test") => header.tests.push(Test {
                    line,
                    name: words.next().unwrap_or_default(),
                    options: words.collect(),
                }),
                Some("set") => header.settings.extend(words),
                Some("target") => header.targets.push(Target {
                    words: words.collect::<Vec<_>>().join(" "),
                    settings: header.settings.clone(),
                }),
                _ => {}
            }
        }
        header
    }

    /// Whether the file is bare functions.
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.settings.is_empty() && self.targets.is_empty()
    }

    /// The settings of the last target with the architecture of `isa`, or else all settings.
    pub fn settings_for(&self, isa: &dyn TargetIsa) -> &[String] {
        let target = self.targets.iter().rfind(|target| target.is_like(isa));
        target.map_or(&self.settings, |target| &target.settings)
    }
}

impl Target {
    /// Whether it has the architecture of `isa`.
    pub fn is_like(&self, isa: &dyn TargetIsa) -> bool {
        clif_loopopt_exec::isa(self.words.split(' ').next(), &[])
            .is_ok_and(|own| (own.name(), own.endianness()) == (isa.name(), isa.endianness()))
    }
}
