"""The call signatures of the libraries that this one replaces. These modules need PyTorch."""

from .._arrays.torch_guards import require_version as _require_version

_require_version()
