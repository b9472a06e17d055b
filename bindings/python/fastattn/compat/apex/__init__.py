"""Stands in for parts of NVIDIA Apex."""

from ._softmax import fast_mask_softmax_dropout_func
from ._transducer import TransducerJoint, TransducerLoss

__all__ = ["TransducerJoint", "TransducerLoss", "fast_mask_softmax_dropout_func"]
