"""`python -m tests.nodes [PYTEST ARGUMENTS]`: runs tests on real kubelets. See docs/deploying.md."""

import os
import secrets
import signal
import subprocess
import sys

from tests.nodes import host

# It outlives a killed run by a moment. Cgroups are all that the kernel does not take away with the namespaces.
JANITOR = """
trap '' HUP INT TERM; read -r _
for _ in $(seq 300); do
    left=; for group; do [ ! -d "$group" ] || find "$group" -depth -type d -exec rmdir {} + || left=1; done
    [ -n "$left" ] || exit; sleep 0.1
done
"""

# The shell stays as the first process, to reap orphans. The kernel kills all the others when it ends.
SANDBOX = [
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'trap : INT; mount -t tmpfs -o mode=755 run /run && "$@"; exit $?', "sandbox"),
]


def main(arguments):
    reason = host.unsupported()
    if not reason and (packages := host.missing_packages()):
        reason = f"they need the packages {', '.join(packages)}, which .ci/nodes installs"
    if reason:
        print(f"Skipping the tests on real nodes: {reason}.")
        return 0

    from tests.deploy.tools import CHECKOUT
    from tests.nodes import downloads, machine

    downloads.fetch_all()
    group = f"towline-nodes-{secrets.token_hex(4)}"
    janitor = subprocess.Popen(
        ["sh", "-c", JANITOR, "janitor", *machine.cgroups(group)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    # Ctrl-C reaches pytest, which is left to report and end the run.
    signal.signal(signal.SIGINT, lambda *_: None)
    env = os.environ | {machine.RUN: group, "PATH": f"{os.environ['PATH']}:{host.PATH}"}
    code = subprocess.call([*SANDBOX, sys.executable, "-m", "tests.nodes.session", *arguments], env=env, cwd=CHECKOUT)
    janitor.communicate()
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
