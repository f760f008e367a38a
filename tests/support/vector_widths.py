"""Fewer targets than all, for kernels whose code depends only on the width of a vector."""

import pytest

from tests.support.native import PORTABLE, RUNNABLE


def _on(targets):
    return pytest.mark.parametrize("target", list(dict.fromkeys(targets)), ids=lambda target: target.name)


plainest_and_best = _on([PORTABLE, RUNNABLE[0]])
each_width = _on({target.lanes: target for target in [*reversed(RUNNABLE), PORTABLE]}.values())
