"""Where the schemas and starter policies are: inside the wheel, or at the top of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent.parent

SCHEMAS = _ROOT / "schemas"
POLICIES = _ROOT / "policies"
