//! Every runner: its name, its parameters and its function.

use futures_util::future::LocalBoxFuture;
use salt_rs_fleet::{Arguments, FleetError, Kind, Outcome, Signature, Status, runners as cache};

use super::fileserver::{self, Names};
use super::{Context, config, events, git, group, jobs, manage, mine, pillar, sealing};

type Function =
    for<'a> fn(&'a Context<'a>, &'a Arguments) -> LocalBoxFuture<'a, Result<Outcome, FleetError>>;

pub(super) struct Runner {
    pub(super) signature: Signature,
    pub(super) function: Function,
}

pub(super) const fn runner(
    name: &'static str,
    parameters: &'static str,
    summary: &'static str,
    function: Function,
) -> Runner {
    let signature = Signature {
        name,
        parameters,
        summary,
    };
    Runner {
        signature,
        function,
    }
}

const TARGET: &str = "[tgt] [tgt_type] [delimiter]";
const SUBSET: &str = "[subset] [show_ip]";

/// The runners, in the order of the manual.
pub(super) static ALL: &[Runner] = &[
    runner(
        "cache.grains",
        "[tgt] [tgt_type] [delimiter] [fields]",
        "The cached grains of each targeted minion.",
        |context, arguments| {
            Box::pin(async { cache::show(&context.fleet()?, arguments, Kind::Grains).await })
        },
    ),
    runner(
        "cache.pillar",
        "[tgt] [tgt_type] [delimiter] [fields]",
        "The cached pillar of each targeted minion, or of every cached one.",
        |context, arguments| {
            Box::pin(async { cache::show(&context.fleet()?, arguments, Kind::Pillar).await })
        },
    ),
    runner(
        "cache.mine",
        TARGET,
        "The mine of each targeted minion, or of every cached one.",
        |context, arguments| {
            Box::pin(async { cache::show(&context.fleet()?, arguments, Kind::Mine).await })
        },
    ),
    runner(
        "cache.clear_grains",
        TARGET,
        "Remove the cached grains of each targeted minion.",
        |context, arguments| {
            Box::pin(async { cache::clear(&context.fleet()?, arguments, &[Kind::Grains]).await })
        },
    ),
    runner(
        "cache.clear_pillar",
        TARGET,
        "Remove the cached pillar of each targeted minion.",
        |context, arguments| {
            Box::pin(async { cache::clear(&context.fleet()?, arguments, &[Kind::Pillar]).await })
        },
    ),
    runner(
        "cache.clear_mine",
        TARGET,
        "Remove the mine of each targeted minion.",
        |context, arguments| {
            Box::pin(async { cache::clear(&context.fleet()?, arguments, &[Kind::Mine]).await })
        },
    ),
    runner(
        "cache.clear_all",
        TARGET,
        "Remove the grains, pillar and mine of each targeted minion.",
        |context, arguments| {
            Box::pin(async { cache::clear(&context.fleet()?, arguments, &Kind::ALL).await })
        },
    ),
    runner(
        "cache.clear_mine_func",
        "[tgt] [tgt_type] [clear_mine_func_flag] [delimiter]",
        "Remove one function's result from the mine of each targeted minion.",
        |context, arguments| {
            Box::pin(async { cache::clear_mine_function(&context.fleet()?, arguments).await })
        },
    ),
    runner(
        "cache.list",
        "bank [cachedir]",
        "The keys and child banks of a bank. The bank '' is the top level.",
        |context, arguments| Box::pin(async { cache::list(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.fetch",
        "bank key [cachedir]",
        "One value, or {} if there is none.",
        |context, arguments| Box::pin(async { cache::fetch(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.store",
        "bank key data [cachedir]",
        "Write one value.",
        |context, arguments| Box::pin(async { cache::store(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.flush",
        "bank [key] [cachedir]",
        "Remove one key, or a bank and all below it. False if there was nothing.",
        |context, arguments| Box::pin(async { cache::flush(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.migrate",
        "[src_driver] dst_driver [bank] [cachedir] [dry_run] [src_layout] [dst_layout] \
                     [src_options] [dst_options] [overwrite]",
        "Copy the cache to another backend or layout, and verify the copy.",
        |context, arguments| {
            Box::pin(async {
                let keys = context.keys()?;
                cache::migrate(
                    context.config,
                    context.drivers,
                    &*keys,
                    context.reporter,
                    arguments,
                )
                .await
            })
        },
    ),
    runner(
        "cache.summary",
        "path [tgt] [tgt_type] [delimiter] [source]",
        "How many minions have each value of a grain, or with source=pillar of pillar.",
        |context, arguments| Box::pin(async { cache::summary(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.paths",
        "[tgt] [tgt_type] [delimiter] [source]",
        "The paths in grains or pillar, and how many minions have each.",
        |context, arguments| Box::pin(async { cache::paths(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.status",
        "[max_age]",
        "The health of the cache, and how to mend it. It exits with 1 if anything is wrong.",
        |context, arguments| Box::pin(async { cache::status(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.prune",
        "[older_than] [no_key] [old_layout] [dry_run]",
        "List the records that meet all the conditions. With dry_run=False, remove them.",
        |context, arguments| Box::pin(async { cache::prune(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.export",
        "[file] [sealed]",
        "Back the cache up, to a file or to stdout.",
        |context, arguments| Box::pin(async { cache::export(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.import",
        "file [dry_run] [overwrite]",
        "Restore an export, or cache the JSON of grains.items. The file '-' is stdin.",
        |context, arguments| Box::pin(async { cache::import(&context.fleet()?, arguments).await }),
    ),
    runner(
        "cache.seal",
        "[accept_plain]",
        "Encrypt every record under the newest key in cache.encryption_key_file.",
        |context, arguments| Box::pin(sealing::seal(context, arguments)),
    ),
    runner(
        "cache.unseal",
        "",
        "Store every record in clear again. The master must be stopped.",
        |context, _| Box::pin(sealing::unseal(context)),
    ),
    runner(
        "config.get",
        "key [default] [delimiter]",
        "A setting of the master, or a part of one such as file_roots:base.",
        |context, arguments| Box::pin(async { config::get(context, arguments) }),
    ),
    runner(
        "event.send",
        "tag [data]",
        "Put an event on the bus.",
        |context, arguments| Box::pin(events::send(context, arguments)),
    ),
    runner(
        "fileserver.envs",
        "[backend] [sources]",
        "The environments.",
        |context, arguments| Box::pin(fileserver::environments(context, arguments)),
    ),
    runner(
        "fileserver.file_list",
        "[saltenv] [backend]",
        "The files of an environment.",
        |context, arguments| Box::pin(fileserver::list(context, arguments, Names::Files)),
    ),
    runner(
        "fileserver.dir_list",
        "[saltenv] [backend]",
        "The folders of an environment.",
        |context, arguments| Box::pin(fileserver::list(context, arguments, Names::Folders)),
    ),
    runner(
        "fileserver.empty_dir_list",
        "[saltenv] [backend]",
        "The empty folders of an environment.",
        |context, arguments| Box::pin(fileserver::list(context, arguments, Names::EmptyFolders)),
    ),
    runner(
        "fileserver.symlink_list",
        "[saltenv] [backend]",
        "The links of an environment, with their targets.",
        |context, arguments| Box::pin(fileserver::list(context, arguments, Names::Links)),
    ),
    runner(
        "fileserver.update",
        "[backend] [remotes] [NAME=VALUE]...",
        "Fetch the remotes of gitfs now.",
        |context, arguments| Box::pin(fileserver::update(context, arguments)),
    ),
    runner(
        "fileserver.clear_cache",
        "[backend]",
        "Replace the local copies of gitfs with new ones.",
        |context, arguments| Box::pin(fileserver::clear_cache(context, arguments)),
    ),
    runner(
        "git_pillar.update",
        "[branch] [repo]",
        "Fetch the remotes of git_pillar now.",
        |context, arguments| Box::pin(git::update_pillar(context, arguments)),
    ),
    runner(
        "group.status",
        "",
        "The masters of the group. It exits with 1 if this one does not hear them all.",
        |context, _| Box::pin(group::status(context)),
    ),
    runner(
        "group.join",
        "",
        "Move this master's keys and jobs into its group.",
        |context, _| Box::pin(group::join(context)),
    ),
    runner(
        "group.leave",
        "",
        "Copy the group's keys and jobs to this master's disk, and leave. It must be stopped.",
        |context, _| Box::pin(group::leave(context)),
    ),
    runner(
        "group.forget",
        "master",
        "Stop waiting for a master that is gone for good.",
        |context, arguments| Box::pin(group::forget(context, arguments)),
    ),
    runner(
        "jobs.list_jobs",
        "[search_function] [search_target] [start_time] [end_time] [search_metadata] [outputter] [display_progress]",
        "The jobs in the job cache, oldest first.",
        |context, arguments| Box::pin(jobs::list(context, arguments)),
    ),
    runner(
        "jobs.list_job",
        "jid [display_progress]",
        "One job, whom it was sent to, and its returns.",
        |context, arguments| Box::pin(jobs::describe(context, arguments)),
    ),
    runner(
        "jobs.print_job",
        "jid",
        "One job and its returns, under its jid.",
        |context, arguments| Box::pin(jobs::print(context, arguments)),
    ),
    runner(
        "jobs.last_run",
        "[function] [target] [metadata] [outputter] [display_progress]",
        "The newest job that fits, as jobs.print_job gives it, or False.",
        |context, arguments| Box::pin(jobs::last_run(context, arguments)),
    ),
    runner(
        "jobs.exit_success",
        "jid",
        "Whether each minion of one job returned a true value, and did not fail.",
        |context, arguments| Box::pin(jobs::exit_success(context, arguments)),
    ),
    runner(
        "jobs.lookup_jid",
        "jid [returned] [missing] [display_progress]",
        "What each minion returned for one job.",
        |context, arguments| Box::pin(jobs::look_up(context, arguments)),
    ),
    runner(
        "jobs.active",
        "",
        "The jobs that minions are running now.",
        |context, _| Box::pin(jobs::active(context)),
    ),
    runner(
        "manage.alived",
        SUBSET,
        "The minions that are connected.",
        |context, arguments| Box::pin(manage::present(context, arguments)),
    ),
    runner(
        "manage.present",
        SUBSET,
        "Another name for manage.alived.",
        |context, arguments| Box::pin(manage::present(context, arguments)),
    ),
    runner(
        "manage.not_alived",
        SUBSET,
        "The accepted minions that are not connected.",
        |context, arguments| Box::pin(manage::absent(context, arguments)),
    ),
    runner(
        "manage.not_present",
        SUBSET,
        "Another name for manage.not_alived.",
        |context, arguments| Box::pin(manage::absent(context, arguments)),
    ),
    runner(
        "manage.up",
        "[tgt] [tgt_type] [timeout] [gather_job_timeout]",
        "The minions that answer a ping.",
        |context, arguments| Box::pin(manage::ping(context, arguments, manage::Report::Up)),
    ),
    runner(
        "manage.down",
        "[removekeys] [tgt] [tgt_type] [timeout] [gather_job_timeout]",
        "The minions that do not answer a ping.",
        |context, arguments| Box::pin(manage::ping(context, arguments, manage::Report::Down)),
    ),
    runner(
        "manage.status",
        "[output] [tgt] [tgt_type] [timeout] [gather_job_timeout]",
        "The minions that answer a ping, and those that do not.",
        |context, arguments| Box::pin(manage::ping(context, arguments, manage::Report::Both)),
    ),
    runner(
        "manage.versions",
        "",
        "Each minion's release of Salt.",
        |context, _| Box::pin(manage::versions(context)),
    ),
    runner(
        "mine.get",
        "tgt fun [tgt_type]",
        "What the minions have sent to the mine.",
        |context, arguments| Box::pin(mine::get(context, arguments)),
    ),
    runner(
        "mine.update",
        "tgt [tgt_type] [clear] [mine_functions]",
        "Have the minions refresh their mine.",
        |context, arguments| Box::pin(mine::update(context, arguments)),
    ),
    runner(
        "pillar.clear_pillar_cache",
        "[minion] [NAME=VALUE]...",
        "True. Pillar is always compiled afresh, so there is nothing to clear.",
        |_, _| Box::pin(async { Outcome::of(true, Status::Success) }),
    ),
    runner(
        "pillar.show_pillar",
        "[minion] [saltenv] [pillarenv] [GRAIN=VALUE]...",
        "A minion's pillar, compiled now from its cached grains and any that are given.",
        |context, arguments| Box::pin(pillar::show(context, arguments)),
    ),
    runner(
        "pillar.show_top",
        "[minion] [saltenv] [pillarenv]",
        "The pillar top files, as rendered for a minion.",
        |context, arguments| Box::pin(pillar::show_top(context, arguments)),
    ),
    runner(
        "state.event",
        "[tagmatch] [count] [quiet] [pretty]",
        "Print events as they happen.",
        |context, arguments| Box::pin(events::watch(context, arguments)),
    ),
];
