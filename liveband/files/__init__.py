"""Run a campaign or a trial from spreadsheets, and learn from old logs. See docs/files.md."""

import lazy_loader

# The names in __init__.pyi load on first use, so that no command waits for another's imports.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
