"""Fused attention: the Python side of attention.h."""
