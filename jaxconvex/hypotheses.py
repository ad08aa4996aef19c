"""The public name of `jaxconvex.claims.hypotheses`."""

import sys

from jaxconvex.claims import hypotheses
from jaxconvex.claims.hypotheses import *  # noqa: F403

sys.modules[__name__] = hypotheses
