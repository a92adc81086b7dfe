"""`python -m tmnlite`."""

import sys

from tmnlite.cli import main

sys.exit(main())
