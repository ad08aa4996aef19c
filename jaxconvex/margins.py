"""The public name of `jaxconvex.certificates.margins`."""

import sys

from jaxconvex.certificates import margins
from jaxconvex.certificates.margins import *  # noqa: F403

sys.modules[__name__] = margins
