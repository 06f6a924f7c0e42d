"""Uses the salt-api at a URL as its clients do, and prints what came of each step."""

import json
import sys
import time
import urllib.error
import urllib.request

URL = sys.argv[1]
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
SALTGUI = {
    "runner": ["jobs.active", "jobs.list_jobs", "manage.versions"],
    "wheel": ["key.list_all", "minions.connected", "config.values"],
}


def request(path, body=None, session=None):
    headers = {"Content-Type": "application/json", **({"X-Auth-Token": session} if session else {})}
    data = None if body is None else json.dumps(body).encode()
    return OPENER.open(urllib.request.Request(URL + path, data, headers), timeout=120)


def post(path, body, session=None):
    try:
        return json.load(request(path, body, session))
    except urllib.error.HTTPError as error:
        return error.code


def log_in(user, password="hunter2"):
    answer = post("/login", {"username": user, "password": password, "eauth": "site"})
    return answer if isinstance(answer, int) else answer["return"][0]["token"]


def call(session, client, function, path="/", **more):
    answer = post(path, [{"client": client, "fun": function, **more}], session)
    if answer in (401, 403):
        return "refused"
    assert not isinstance(answer, int), (function, answer)
    return answer["return"][0]


def works(result):
    return result["data"]["success"] if "tag" in result else isinstance(result, dict)


def finished(session, jid):
    for _ in range(100):
        if found := call(session, "runner", "jobs.lookup_jid", jid=jid):
            return found
        time.sleep(0.3)
    return None


def runner_in_background(session):
    (report,) = finished(session, call(session, "runner_async", "fileserver.envs")["jid"]).values()
    return report["return"]


def orchestrated(session):
    result = call(session, "runner", "state.orchestrate", mods="deploy")
    (steps,) = result["data"].values()
    (step,) = steps.values()
    assert step["result"], step
    return [step["result"], [state["name"] for state in step["changes"]["ret"]["web1"].values()]]


def event_from_hook(session):
    stream = request("/events", session=session)
    stream.readline()
    # salt-api joins the bus only after it has sent that line.
    time.sleep(2)
    post("/hook/deploy", {"to": "web1"}, session)
    for line in stream:
        if line.startswith(b"data: ") and (event := json.loads(line[6:]))["tag"] == "site/deployed":
            return event["data"]["id"]
    return None


def events_without_token():
    try:
        return request("/events").status
    except urllib.error.HTTPError as error:
        return error.code


def after_logout(session):
    post("/logout", {}, session)
    return call(session, "local", "test.ping", tgt="*")


admin, guest = log_in("admin"), log_in("guest")
results = {
    "wrong password": log_in("admin", "wrong"),
    "ping": call(admin, "local", "test.ping", tgt="*"),
    "pillar": call(admin, "local", "pillar.get", tgt="*", arg=["rack"]),
    "job": finished(admin, call(admin, "local_async", "test.echo", tgt="*", arg=["later"])["jid"]),
    "runner's job": runner_in_background(admin),
    "orchestration": orchestrated(admin),
    "keys": call(admin, "wheel", "key.list_all")["data"]["return"]["minions"],
    "for SaltGUI": [name for kind, names in SALTGUI.items() for name in names if not works(call(admin, kind, name))],
    "guest's ping": call(guest, "local", "test.ping", tgt="web1"),
    "guest's command": call(guest, "local", "cmd.run", tgt="web1", arg=["id"]),
    "guest's runner": call(guest, "runner", "jobs.list_jobs"),
    "guest's wheel": call(guest, "wheel", "key.list_all"),
    "events without a token": events_without_token(),
    "hook without a token": post("/hook/deploy", {"to": "web1"}),
    "event from the hook": event_from_hook(admin),
    "token after logout": after_logout(admin),
}
print(json.dumps(results))
