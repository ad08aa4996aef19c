"""The public name of `jaxconvex.frontends.estimators`."""

import sys

from jaxconvex.frontends import estimators
from jaxconvex.frontends.estimators import *  # noqa: F403

sys.modules[__name__] = estimators
