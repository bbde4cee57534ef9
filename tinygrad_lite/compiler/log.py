"""The compiler's logger. At debug level it gives the reason for each compilation and each eager call."""

import logging

logger = logging.getLogger("tinygrad_lite.compiler")

# Pass a function's name, since a handler that keeps records would keep the function and its owner alive.
COMPILATION_MESSAGE = "compiling %s with the %s strategy: %s"
REDIRECT_MESSAGE = "the %s strategy does not apply to %s: %s"
EAGER_FALLBACK_MESSAGE = "%s runs eagerly: %s"
