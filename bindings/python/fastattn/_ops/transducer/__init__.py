"""The transducer: the Python side of transducer.h."""
