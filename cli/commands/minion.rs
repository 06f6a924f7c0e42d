//! `salt-rs minion` and `salt-rs call`.

use std::path::{Path, PathBuf};

use salt_rs_minion::{CallOptions, Caller, Daemon};
use salt_rs_model::{Config, Document, Fields, Map, Pack, Value, args};
use tokio::runtime::Builder;

use super::process::{self, Service};
use super::{Role, block_on};
use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::{CallFlags, CommonFlags, DaemonFlags};
use crate::invocation::MinionCommand;
use crate::logging::{self, Log};
use crate::output::Printer;

pub(super) fn execute(
    command: MinionCommand,
    config: Config,
    common: &CommonFlags,
    console: &Console,
) -> Result<Exit, Failure> {
    match command {
        MinionCommand::Minion(flags) if flags.daemon && !process::is_detached() => {
            process::detach()
        }
        MinionCommand::Minion(flags) => daemon(config, &flags),
        MinionCommand::Call(flags) => call(config, &flags, common, console),
    }
}

fn daemon(config: Config, flags: &DaemonFlags) -> Result<Exit, Failure> {
    let service = Service::start(Role::Minion, flags, &config)?;
    let run = || {
        let daemon = Daemon::new(config)?;
        let service = service.moving_pid_file(|configured| daemon.pid_file(configured));
        let _pid_file = service.settle_in(&daemon.folders())?;
        block_on(Builder::new_current_thread(), async {
            Ok(daemon
                .run(process::announce_ready, process::stop_signal()?)
                .await?)
        })
    };
    let (exit, why) = match run() {
        Ok(signal) => (Exit::Success, format!("it was sent {signal}")),
        Err(Failure { exit, message }) => (exit, message.replace('\n', ". ")),
    };
    logging::last_words(&why, exit != Exit::Success);
    Ok(exit)
}

fn call(
    mut config: Config,
    flags: &CallFlags,
    common: &CommonFlags,
    console: &Console,
) -> Result<Exit, Failure> {
    Log::for_command(&flags.log, &config)?.install();
    let printer = Printer::new(&common.output, &config, console)?;
    printer.open()?;
    let (function, arguments) = match &flags.function {
        module if flags.doc => (
            "sys.doc",
            Vec::from_iter(module.as_deref().map(Value::from)),
        ),
        Some(function) if !flags.grains => (
            function.as_str(),
            args::from_words(&flags.arguments, &flags.no_parse),
        ),
        _ => ("grains.items", Vec::new()),
    };
    override_settings(&mut config, flags);
    if let Some(timeout) = common.timeout {
        config.set("auth_timeout", Value::Float(timeout.as_secs_f64()));
    }
    let options = CallOptions {
        is_unreported: flags.no_return_event,
    };
    let caller = Caller::new(config, options)?;
    let reply = block_on(Builder::new_current_thread(), async {
        let stop = process::stop_signal()?;
        Ok(caller
            .run(function, arguments, async { _ = stop.await })
            .await?)
    })?;
    let is_state_run = !flags.metadata && printer.shows_states(reply.outputter.as_deref());
    let shown = if !flags.metadata {
        reply.value
    } else {
        (Map::default()
            .with("fun", function)
            .with("fun_args", Value::from_iter(flags.arguments.clone())))
        .with("return", reply.value)
        .with("retcode", Value::Int(reply.retcode.into()))
        .into()
    };
    let document = Fields::new().with("local", shown).packed();
    let document = document
        .map_err(|error| Exit::Failed.because(format!("cannot print the result: {error}")))?;
    if is_state_run {
        printer.print_states(&Document::Whole(document))?;
    } else {
        printer.print_result(&Document::Whole(document), reply.retcode != 0)?;
    }
    Ok(Exit::passing(if flags.retcode_passthrough {
        reply.retcode
    } else {
        (reply.retcode != 0).into()
    }))
}

fn override_settings(config: &mut Config, flags: &CallFlags) {
    let text = |path: &Path| {
        std::path::absolute(path)
            .unwrap_or_else(|_| path.into())
            .to_string_lossy()
            .into_owned()
    };
    let base = |folders: &[PathBuf]| {
        Map::default().with(
            "base",
            Value::from_iter(folders.iter().map(|folder| text(folder))),
        )
    };
    if flags.local || flags.doc || flags.grains {
        config.set("file_client", "local");
        config.set("use_master_when_local", false);
    }
    for (name, folders) in [
        ("file_roots", &flags.file_root),
        ("pillar_roots", &flags.pillar_root),
    ] {
        if !folders.is_empty() {
            config.set(name, base(folders));
        }
    }
    for (name, value) in [
        ("master", flags.master.clone()),
        ("id", flags.id.clone()),
        ("cachedir", flags.cachedir.as_deref().map(text)),
    ] {
        if let Some(value) = value {
            config.set(name, value);
        }
    }
}
