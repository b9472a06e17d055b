"""Stands in for functions of NVIDIA Apex."""

from ._softmax import fast_mask_softmax_dropout_func

__all__ = ["fast_mask_softmax_dropout_func"]
