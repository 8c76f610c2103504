//! The command line.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum};
use clif_loopopt::{Config, Effort, Transform};
use clif_loopopt_filetests::Pass;
use std::path::PathBuf;

/// Analyses, optimises, compiles, runs, checks and tests the loops of Cranelift IR.
#[derive(Parser)]
#[command(name = "clif-loopopt", version)]
pub enum Command {
    /// Print the optimised CLIF
    Opt {
        /// Print on standard error the CLIF after each stage that changes it, and each nest after each pass
        #[arg(long)]
        print_stages: bool,
        #[command(flatten)]
        input: Input,
    },
    /// Print each loop's trip counts and each value's recurrence
    Analyze {
        /// Draw the control-flow graphs for Graphviz instead
        #[arg(long)]
        dot: bool,
        /// A file of CLIF, or - for standard input
        file: PathBuf,
    },
    /// Compile each function, and print its size
    Compile {
        /// Print the machine code too
        #[arg(short = 'D', long)]
        disasm: bool,
        #[command(flatten)]
        input: Input,
    },
    /// Execute the `; run:`, `; print:` and `; trap:` lines
    Run {
        #[command(flatten)]
        input: Input,
    },
    /// Compare each function with and without the pass, on generated arguments
    Check(Check),
    /// Run filetests
    Test(Test),
}

/// A file, and how to optimise it.
#[derive(Args)]
pub struct Input {
    /// The target [default: the host with all its features]
    #[arg(long, value_name = "TRIPLE FEATURE...")]
    pub target: Option<String>,
    /// A Cranelift setting, applied after opt_level=speed and the file's own
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    #[command(flatten)]
    pub pass: PassArgs,
    /// Say on standard error what was done to each loop, or why not
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true, default_missing_value = "text")]
    pub remarks: Option<RemarkFormat>,
    /// A file of CLIF, or - for standard input
    pub file: PathBuf,
}

#[derive(Args)]
pub struct Check {
    /// Describe a parameter, as a `; param:` comment does: "v0 = i32[v1]" or "v1 = 1..=100"
    #[arg(long = "param", value_name = "DESCRIPTION")]
    pub params: Vec<String>,
    /// Check only this function, such as %sum or u0:1
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// The first input's seed. Each input has its own, counting up
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// How many inputs each function gets
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
    pub count: u64,
    /// Discard an input on which the original takes more CPU time than this
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub time_limit: u32,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Args)]
pub struct Test {
    /// Keep only the `target` lines of this architecture, and add these features to `test run`
    #[arg(long, value_name = "TRIPLE FEATURE...")]
    pub target: Option<String>,
    /// A Cranelift setting for `test run`, applied after the file's own
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    #[command(flatten)]
    pub pass: PassArgs,
    /// Rewrite `precise-output` expectations, as CRANELIFT_TEST_BLESS=1 does
    #[arg(long)]
    pub bless: bool,
    /// List every test with its result
    #[arg(short, long)]
    pub verbose: bool,
    /// Files, and directories to search for *.clif
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct PassArgs {
    /// Switch off a transform
    #[arg(long, value_name = "TRANSFORM", value_delimiter = ',', value_parser = transform())]
    disable: Vec<Transform>,
    /// How much compile time and size to spend [default: balanced, or small under opt_level=speed_and_size]
    #[arg(long, value_name = "LEVEL", value_parser = effort())]
    effort: Option<Effort>,
    /// Change only this many loops of each function, to find the one behind a problem
    #[arg(long, value_name = "COUNT")]
    max_loops: Option<u32>,
    /// Leave the pass out, to see what stock Cranelift does
    #[arg(long)]
    stock: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RemarkFormat {
    Text,
    /// One object per line
    Json,
}

impl PassArgs {
    pub fn pass(&self) -> Pass {
        let mut config = self
            .disable
            .iter()
            .copied()
            .fold(Config::default(), Config::without);
        (config.effort, config.max_loops) = (self.effort, self.max_loops);
        Pass {
            config,
            stock: self.stock,
            show: None,
        }
    }
}

fn transform() -> impl TypedValueParser<Value = Transform> {
    PossibleValuesParser::new(Transform::all().map(Transform::name))
        .try_map(|name| name.parse::<Transform>())
}

fn effort() -> impl TypedValueParser<Value = Effort> {
    PossibleValuesParser::new(Effort::all().map(Effort::name))
        .try_map(|name| name.parse::<Effort>())
}
