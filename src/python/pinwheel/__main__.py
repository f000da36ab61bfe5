import sys

from pinwheel.cli.main import main

sys.exit(main())
