"""Salt's runners and wheel functions, and the site's."""

import sys
from typing import Any

import salt.runner
import salt.utils.event
import salt.utils.job
import salt.utils.state
import salt.wheel

from salt_rs.host import Data, Host, replaced

_ORCHESTRATING = ("state.orchestrate", "state.orch", "state.sls")
_GIVING_STATES = ("runner.state.orchestrate_single", "runner.state.orchestrate_high")
_BAD_CALL = 64
_store_job = salt.utils.job.store_job


def _store_everywhere(opts: Data, load: Data, **more: object) -> None:
    """salt-rs reads only the master's own job cache, whatever `master_job_cache` is."""
    for cache in dict.fromkeys(["local_cache", opts["master_job_cache"]]):
        _store_job({**opts, "master_job_cache": cache}, dict(load), **more)


salt.utils.job.store_job = _store_everywhere


def _status(client: Any, report: Data) -> int:
    """The exit status. Salt's own `success` is true after bad arguments, and false for any result with `data`."""
    result = report["return"]
    if isinstance(result, str) and result.startswith("\nPassed invalid arguments"):
        return _BAD_CALL
    statuses = [report.get("retcode"), client.context.get("retcode")]
    if isinstance(result, dict):
        statuses += [result.get("retcode"), result.get("outputter") == "highstate" and not report["success"]]
    if report.get("fun") in _GIVING_STATES:
        states = result.get("data", result) if isinstance(result, dict) else result
        statuses.append(not salt.utils.state.check_result(states, recurse=True))
    return next((int(status) for status in statuses if status and isinstance(status, int)), 0)


def call(host: Host, is_wheel: bool, name: str, arguments: list[object], keywords: Data, run: Data) -> Data:
    """For the daemon, which fires the events that begin and end the `run`."""
    opts = host.copy_of_opts()
    # What these take and give is secret, so it stays out of the job cache.
    opts["wheelclient_returns"] = False
    opts["runnerclient_returns"] = opts["runner_returns"] and not name.startswith("auth.")
    if name in _ORCHESTRATING and not is_wheel:
        keywords["orchestration_jid"] = run["jid"]
    fire = salt.utils.event.NamespacedEvent.fire_event

    def fire_others(event: Any, data: Data, suffix: str) -> None:
        if event.base != run["tag"] or suffix not in ("new", "ret"):
            fire(event, data, suffix)

    client = (salt.wheel.WheelClient if is_wheel else salt.runner.RunnerClient)(opts)
    if name not in client.functions:
        return {"return": client.functions.missing_fun_string(name), "success": False}
    low = {"arg": arguments, "kwarg": keywords, **{f"__{field}__": value for field, value in run.items()}}
    with replaced(salt.utils.event.NamespacedEvent, "fire_event", fire_others):
        report = client.low(name, low, print_event=False, full_return=True)
    return {"return": report["return"], "success": _status(client, report) == 0}


def command(host: Host, name: str, words: list[str], flags: Data) -> Any:
    """As `salt-run`, which prints by itself. Gives the exit status, or why there is no such runner."""
    opts = host.opts
    opts.update(flags)
    opts.update({"fun": name, "arg": words, "__cli": "salt-run"})
    runner = salt.runner.Runner(opts)
    try:
        if opts.get("doc"):
            runner.print_docs()
            return 0 if runner.get_docs(name) else f"'{name}' is not available."
        if name not in runner.functions:
            return runner.functions.missing_fun_string(name)
        report = runner.run(full_return=True)
        # Anything else is the usage, after arguments that do not fit.
        return _status(runner, report) if isinstance(report, dict) and "success" in report else _BAD_CALL
    finally:
        sys.stdout.flush()
