//! Prints the analysis of each function in the CLIF files named on the command line.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::env::args().skip(1) {
        for func in cranelift_reader::parse_functions(&std::fs::read_to_string(path)?)? {
            print!("{}", clif_scev::report(&func));
        }
    }
    Ok(())
}
