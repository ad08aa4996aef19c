"""The public name of `jaxconvex.maths.sets`."""

import sys

from jaxconvex.maths import sets
from jaxconvex.maths.sets import *  # noqa: F403

sys.modules[__name__] = sets
