//! The `salt-rs` command.

fn main() -> std::process::ExitCode {
    salt_rs::main(&salt_rs::Registry::builtin())
}
