import sys

from onnxtool.cli.main import main

sys.exit(main())
