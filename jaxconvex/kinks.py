"""The public name of `jaxconvex.maths.kinks`."""

import sys

from jaxconvex.maths import kinks
from jaxconvex.maths.kinks import *  # noqa: F403

sys.modules[__name__] = kinks
