"""Print the cases of a JSON file again, each with the grains that Python Salt derives from its files."""

import json
import platform
import sys
import tempfile
from pathlib import Path
from unittest import mock

import distro
import salt.utils.files
from salt.grains import core


def grains_of(files):
    with tempfile.TemporaryDirectory() as root:
        (Path(root) / "etc").mkdir()
        for name, text in files.items():
            Path(root + name).write_text(text)
        with (
            mock.patch.object(salt.utils.files, "fopen", lambda name, *mode: open(root + name, *mode)),
            mock.patch.object(core.os.path, "isfile", lambda name: Path(root + name.removeprefix(root)).is_file()),
            mock.patch.object(platform, "_os_release_candidates", [f"{root}/etc/os-release"]),
            mock.patch.object(distro.distro, "_distro", distro.LinuxDistribution(root_dir=root)),
        ):
            grains = core._linux_distribution_data()
    if grains.get("osrelease"):
        grains.update(core._osrelease_data(grains["os"], grains["osfullname"], grains["osrelease"]))
    return grains


cases = json.loads(Path(sys.argv[1]).read_text())
lines = [json.dumps({"files": case["files"], "grains": grains_of(case["files"])}) for case in cases]
print("[\n" + ",\n".join(lines) + "\n]")
