"""The `collab-nmt` command, for use from a checkout."""

import sys

from collab_nmt.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
