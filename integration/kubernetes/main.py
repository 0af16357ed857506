"""Runs one part of `integration/run kubernetes`, once `check` has started the cluster."""

import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import behaviour
import measure
from cluster import agent


def passes(test):
    began = time.monotonic()
    try:
        test()
    except (AssertionError, OSError, LookupError):
        print(f"FAILED {test.__name__}\n{traceback.format_exc()}")
        return False
    print(f"ok     {test.__name__} ({time.monotonic() - began:.0f} s)")
    return True


def check_behaviour():
    with ThreadPoolExecutor(len(behaviour.SIDE_BY_SIDE)) as pool:
        results = list(pool.map(passes, behaviour.SIDE_BY_SIDE))
    if not all(results + [passes(test) for test in behaviour.ONE_BY_ONE]):
        sys.exit(1)


PARTS = {
    "systemd": check_behaviour,
    "cgroupfs": check_behaviour,
    "compare": measure.compare,
    "footprint": measure.footprint,
}

print(f"The agent runs as {agent().name}")
PARTS[sys.argv[1]]()
