"""Of FlashAttention's layers, the rotary functions."""
