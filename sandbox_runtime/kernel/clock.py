"""Shows the task's simulated time through `datetime` and `time`, by way of time-machine."""

import sys
from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

# It imports these for test decorators and named zones, neither of which is used here. They are a
# fifth of a container's start time and memory, so they are stood in for during its import.
_STAND_INS: dict[str, Any] = {
    "inspect": SimpleNamespace(),
    "unittest": SimpleNamespace(TestCase=object),
    "zoneinfo": SimpleNamespace(ZoneInfo=type("ZoneInfo", (), {})),
}
_absent = _STAND_INS.keys() - sys.modules.keys()
sys.modules.update({name: _STAND_INS[name] for name in _absent})
import time_machine  # noqa: E402

for _name in _absent:
    del sys.modules[_name]


def stop() -> Callable[[float], None]:
    """Stops the clock, and returns the function that sets it. Most steps leave it as it is."""
    return lru_cache(1)(time_machine.travel(0, tick=False).start().move_to)
