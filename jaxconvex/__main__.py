"""`python -m jaxconvex`."""

import sys

from jaxconvex.frontends.cli import main

if __name__ == "__main__":
    sys.exit(main())
