"""The public name of `jaxconvex.maths.penalties`."""

import sys

from jaxconvex.maths import penalties
from jaxconvex.maths.penalties import *  # noqa: F403

sys.modules[__name__] = penalties
