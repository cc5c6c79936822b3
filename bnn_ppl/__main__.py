"""``python -m bnn_ppl`` is the ``bnn-ppl`` command."""

import sys

from bnn_ppl.cli import main

if __name__ == "__main__":
    sys.exit(main())
