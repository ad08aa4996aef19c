"""The public name of `jaxconvex.problems.reductions`."""

import sys

from jaxconvex.problems import reductions
from jaxconvex.problems.reductions import *  # noqa: F403

sys.modules[__name__] = reductions
