"""The public name of `jaxconvex.claims.instances`."""

import sys

from jaxconvex.claims import instances
from jaxconvex.claims.instances import *  # noqa: F403

sys.modules[__name__] = instances
