"""`python -m tabaug` is the `tabaug` command."""

import sys

from tabaug.cli import main

if __name__ == "__main__":
    sys.exit(main())
