import sys

from replaycore._cli import main

sys.exit(main())
