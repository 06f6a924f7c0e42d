"""The runner git_pillar, for the remotes that salt-rs has fetched."""

import site
from pathlib import Path
from typing import Any

site.addsitedir(str(Path(__file__).resolve().parents[2]))

from salt_rs import bridge


def update(branch: str | None = None, repo: str | None = None) -> Any:
    """Fetch the remotes of git_pillar now."""
    return bridge.run("git_pillar.update", branch=branch, repo=repo)


bridge.give_way_if_down(globals())
