import sys

from dashlab.main import main

sys.exit(main())
