"""Near-optimal controllers for ``x' = f(x) + g(x) u``, from a log, a model or a running plant."""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
