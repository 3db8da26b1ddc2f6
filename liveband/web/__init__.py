"""The HTTP service: a thin layer on an experiment's public methods. See docs/http.md."""

import lazy_loader

# On first use, so that `from liveband import *` works without the extra.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
