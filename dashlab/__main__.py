import sys

from dashlab.cli.main import main

sys.exit(main())
