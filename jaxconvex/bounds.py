"""The public name of `jaxconvex.claims.bounds`."""

import sys

from jaxconvex.claims import bounds
from jaxconvex.claims.bounds import *  # noqa: F403

sys.modules[__name__] = bounds
