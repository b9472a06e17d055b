"""The lowest layer: the C library, its handles and its errors. It imports no kind of array."""
