"""`vocsense gateway run` with its clock moved on by SECONDS, so that an hour can close during a short run."""

import logging
import sys
import time
from pathlib import Path

from vocsense_gateway.cli.site import serve
from vocsense_gateway.runtime.daemon import Gateway
from vocsense_gateway.site import Site

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    shift_s = float(sys.argv[2])
    serve(Gateway(Site(Path(sys.argv[1])), lambda: time.time() + shift_s))
