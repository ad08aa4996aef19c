"""The public name of `jaxconvex.methods.schedules`."""

import sys

from jaxconvex.methods import schedules
from jaxconvex.methods.schedules import *  # noqa: F403

sys.modules[__name__] = schedules
