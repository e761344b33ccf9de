"""``python -m adpkit``."""

from adpkit.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
