"""The public name of `jaxconvex.counterexamples.checks`."""

import sys

from jaxconvex.counterexamples import checks
from jaxconvex.counterexamples.checks import *  # noqa: F403

sys.modules[__name__] = checks
