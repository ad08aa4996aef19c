"""The public name of `jaxconvex.claims.quantities`."""

import sys

from jaxconvex.claims import quantities
from jaxconvex.claims.quantities import *  # noqa: F403

sys.modules[__name__] = quantities
