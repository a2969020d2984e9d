"""The frozen app's entry point."""

import sys

from ctviewer.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
