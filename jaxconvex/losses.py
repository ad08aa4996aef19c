"""The public name of `jaxconvex.problems.losses`."""

import sys

from jaxconvex.problems import losses
from jaxconvex.problems.losses import *  # noqa: F403

sys.modules[__name__] = losses
