"""`python -m deploy.helm.rules` rewrites the chart's copy of the generated RBAC rules; `--print` prints it."""

import os
import sys
from pathlib import Path

import yaml

from towline.workers.controller import TASKS
from towline.workers.loading import available_families, load
from towline.workers.objects import ALL_NAMESPACES
from towline.workers.rbac import ELECTION, WATCHED, Rules, needs

FILE = Path(__file__).with_name("towline") / "rules.yaml"
HEADER = "# Generated from the tasks' declarations by `python -m deploy.helm.rules`. Do not edit.\n"


def render() -> str:
    """The namespaces that settings choose go by the names `home` and `plans`, which the chart replaces."""
    for name in [name for name in os.environ if name.upper().startswith(("TOWLINE_", "SYSTEM_UPGRADE_"))]:
        del os.environ[name]
    os.environ.update(TOWLINE_NAMESPACE="home", SYSTEM_UPGRADE_CONTROLLER_NAMESPACE="plans")
    load(available_families())

    def named(rules: Rules) -> Rules:
        return {{ALL_NAMESPACES: "cluster", WATCHED: "watched"}.get(place, place): rules[place] for place in rules}

    families = {
        family: {"worker": named(need.worker), "watcher": named(need.watcher)}
        for family, need in needs(TASKS.values()).items()
    }
    content = {"election": [ELECTION], "families": families}
    return HEADER + yaml.safe_dump(content, default_flow_style=None, sort_keys=False, width=120)


if __name__ == "__main__":
    if "--print" in sys.argv:
        print(render(), end="")
    else:
        FILE.write_text(render())
