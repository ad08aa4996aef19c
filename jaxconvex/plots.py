"""The public name of `jaxconvex.frontends.plots`."""

import sys

from jaxconvex.frontends import plots
from jaxconvex.frontends.plots import *  # noqa: F403

sys.modules[__name__] = plots
