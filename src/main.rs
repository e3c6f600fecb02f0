//! The `dethrone` program.

fn main() -> std::process::ExitCode {
    dethrone::main()
}
