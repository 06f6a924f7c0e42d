//! The `salt-rs-swarm` command.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use salt_rs_swarm::{Options, Swarm};

fn main() -> ExitCode {
    let Err(error) = run(Options::parse());
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run(options: Options) -> io::Result<std::convert::Infallible> {
    let swarm = Swarm::start(options)?;
    for line in io::stdin().lines() {
        match Vec::from_iter(line?.split_whitespace())[..] {
            [] => {}
            ["sign-in"] => swarm.sign_in(),
            ["reconnect", count] if let Ok(count) = count.parse() => swarm.reconnect(count),
            _ => eprintln!("expected 'sign-in', 'reconnect N' or an empty line"),
        }
        report(&swarm)?;
    }
    // With nobody to ask for them, the counts come by themselves.
    loop {
        report(&swarm)?;
        std::thread::sleep(Duration::from_secs(5));
    }
}

fn report(swarm: &Swarm) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(&swarm.counts())?)
}
