"""A parser of the public headers, and one emitter for each file made from them."""
