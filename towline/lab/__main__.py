"""What `Lab.start` runs: `python -m towline.lab DIRECTORY MEMBERS NODES OWNER_PID`."""

import sys
from pathlib import Path

from towline.lab.errors import LabError
from towline.lab.supervisor import run

if __name__ == "__main__":
    members, nodes, owner = map(int, sys.argv[2:])
    try:
        run(Path(sys.argv[1]), members, nodes, lambda: print("ready", flush=True), owner)
    except LabError as error:
        sys.exit(str(error))
