"""The only code that imports the host. Importing this package finds the checkout and makes it run."""

from sgg_plugins.backends.host.fixes import make_host_run
from sgg_plugins.backends.location import require_host

ROOT = require_host()
make_host_run(ROOT)
