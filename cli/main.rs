//! The `salt-rs` command.

fn main() -> std::process::ExitCode {
    salt_rs::stock_main()
}
