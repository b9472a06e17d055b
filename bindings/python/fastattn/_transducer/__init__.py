"""The transducer: the Python side of transducer.h."""

from .fused import rnnt_joint_loss, rnnt_joint_loss_and_gradients
from .joint import rnnt_joint, rnnt_joint_backward
from .loss import rnnt_loss, rnnt_loss_and_gradient

__all__ = [
    "rnnt_joint",
    "rnnt_joint_backward",
    "rnnt_joint_loss",
    "rnnt_joint_loss_and_gradients",
    "rnnt_loss",
    "rnnt_loss_and_gradient",
]
