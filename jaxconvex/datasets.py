"""The public name of `jaxconvex.problems.datasets`."""

import sys

from jaxconvex.problems import datasets
from jaxconvex.problems.datasets import *  # noqa: F403

sys.modules[__name__] = datasets
