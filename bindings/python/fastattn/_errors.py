"""The package's exceptions."""


class Error(RuntimeError):
    """A call failed, or a kernel found bad data such as offsets that decrease."""

    __module__ = "fastattn"


class ArgumentError(Error, ValueError):
    """A call was refused for its arguments, and did nothing."""

    __module__ = "fastattn"
