"""Time the pillar of a tree of 50 Jinja SLS files, in salt-rs and in Salt's compiler, and print a Markdown table.

Salt compiles each minion in one warm process, and its results are cached. `salt-rs check`, held to one core,
then compiles them all again, and fails unless each is the same.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import salt.config
import salt.payload
import salt.pillar

FILES = 50
MAP = """\
{% import_yaml 'defaults.yaml' as defaults %}
{% set settings = salt['grains.filter_by']({'Debian': {'package': 'apache2'}, 'RedHat': {'package': 'httpd'}}) %}
{% do settings.update(defaults) %}
{% macro address(host, port=80) %}{{ '%s.%s:%d' % (host, defaults.domain, port) }}{% endmacro %}
"""
SERVICE = """\
{% from 'map.jinja' import settings, address with context %}
{% set ports = [] %}
{% for n in range(4) %}{% do ports.append(8000 + NUMBER + n) %}{% endfor %}
serviceNUMBER:
  package: {{ settings.package }}
  host: {{ grains.id.split('.')[0] | upper }}
  workers: {{ salt['grains.get']('num_cpus', 1) * 2 }}
  ports: {{ ports | json }}
  {% if 'web' in grains.roles %}
  upstreams:
    {% for port in ports %}
    - {{ address('backend' ~ loop.index, port) }}
    {% endfor %}
  {% endif %}
shared:
  serviceNUMBER: {enabled: true, retries: {{ settings.retries }}}
"""


def write_tree(root: Path) -> None:
    files = {f"pillar/service{n}.sls": SERVICE.replace("NUMBER", str(n)) for n in range(FILES)}
    files["pillar/map.jinja"] = MAP
    files["pillar/defaults.yaml"] = "domain: example.org\nretries: 3\n"
    files["pillar/top.sls"] = "base:\n  '*':\n" + "".join(f"    - service{n}\n" for n in range(FILES))
    files["master"] = f"root_dir: {root}\npki_dir: pki\ncachedir: cache\npillar_roots: {{base: [{root}/pillar]}}\n"
    for folder in ("pillar", "pki/minions", "cache/grains", "cache/pillar"):
        (root / folder).mkdir(parents=True)
    for name, text in files.items():
        (root / name).write_text(text)


def compile_in_salt(root: Path, minions: int) -> float:
    opts = salt.config.master_config(str(root / "master"))
    times = []
    for n in range(minions):
        name = f"host{n}.example.org"
        grains = {"id": name, "os_family": ["Debian", "RedHat"][n % 2], "num_cpus": 1 + n % 8, "roles": ["web"]}
        compiler = salt.pillar.Pillar(opts, grains, name, "base")
        start = time.perf_counter()
        pillar = compiler.compile_pillar()
        times.append(time.perf_counter() - start)
        (root / "pki/minions" / name).write_text("key")
        for bank, data in (("grains", grains), ("pillar", pillar)):
            (root / "cache" / bank / f"{name}.p").write_bytes(salt.payload.dumps(data))
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--salt-rs", type=Path, required=True)
    parser.add_argument("--salt-venv", type=Path, help="not used: this runs in it")
    parser.add_argument("--minions", type=int, default=40)
    args = parser.parse_args()

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        write_tree(Path(scratch))
        theirs = compile_in_salt(Path(scratch), args.minions)
        times = []
        for _ in range(11):
            start = time.perf_counter()
            report = subprocess.run([args.salt_rs, "-c", scratch, "check"], capture_output=True, check=True, text=True)
            times.append((time.perf_counter() - start) / args.minions)
            if f"the same pillar for {args.minions} of" not in report.stdout:
                raise SystemExit(report.stdout)
        ours = statistics.median(times)
    print("| salt-rs | Salt | Faster by |\n|--:|--:|--:|")
    print(f"| {ours * 1000:.1f} ms | {theirs * 1000:.0f} ms | {theirs / ours:.0f}x |")


if __name__ == "__main__":
    main()
