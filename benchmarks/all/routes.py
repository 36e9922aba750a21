"""The dashboard benchmark's routes and pages, on a workspace's site."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from subprocess import Popen

import httpx

from benchmarks.dashboard.visit import serving, visit
from support.commands.costs import Cost
from support.commands.workspace import Workspace

_ROUNDS = 3


def costs(workspaces: Sequence[Workspace]) -> dict[str, list[Cost]]:
    for workspace in workspaces:
        workspace.make("site")
    with ExitStack() as stack:
        # All start at once, since each takes half a minute to raise the leak's alarm and find its source.
        served = [stack.enter_context(serving(w.large_site, w.folder / "site")) for w in workspaces]
        by_size = [_visited(*pair, w.size.days) for pair, w in zip(served, workspaces, strict=True)]
    return {name: [found[name] for found in by_size] for name in by_size[0]}


def _visited(gateway: Popen[bytes], client: httpx.Client, days: int) -> dict[str, Cost]:
    """A route that is asked in several ways counts with its slowest. All share the gateway's memory."""
    seen = visit(client, days, _ROUNDS)
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    peak_mb = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
    slowest_ms: dict[str, float] = defaultdict(float)
    for path, times in seen.by_path.items():
        route = re.sub(r"\d+", "N", path.partition("?")[0])
        slowest_ms[route] = max(slowest_ms[route], median(times))
    slowest_ms |= {f"page: {page}": median(times) for page, times in seen.by_page.items()}
    found = {name: Cost(ms / 1000, math.nan, math.nan) for name, ms in slowest_ms.items()}
    failure = f"not timed: {', '.join(seen.untimed)}" if seen.untimed else ""
    return found | {"the gateway, after all of these": Cost(math.nan, math.nan, peak_mb, failure=failure)}
