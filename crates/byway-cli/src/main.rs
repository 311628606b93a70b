//! The `byway` program.

fn main() -> std::process::ExitCode {
    byway_cli::main(std::env::args_os().skip(1).collect(), None)
}
