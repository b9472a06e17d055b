"""Block-sparse tensors as dense matrices, by indexing alone."""

import numpy as np
import torch

from fastattn.blocksparse import Layout


def uneven_layout(size, heads=2, rows=3, columns=4):
    """Random, with an empty row and an empty column in head 0, and so unequal block counts."""
    array = np.random.default_rng(size).random((heads, rows, columns)) < 0.7
    array[:, 0, 0] = array[:, -1, 1] = array[1:, 1] = True
    array[0, 1] = array[0, :, 2] = False
    return Layout(array, size)


def _places(layout, heads):
    size = layout.block_size
    for h in range(heads):
        for z, (r, c) in enumerate(np.argwhere(layout.array[h % layout.heads]).tolist()):
            yield (
                (slice(None), h, z),
                (slice(None), h, slice(r * size, (r + 1) * size), slice(c * size, (c + 1) * size)),
            )


def to_dense(sparse, layout):
    """[B, H, Z, s, s] to [B, H, queries, keys], with zeros for the absent blocks."""
    tokens = [blocks * layout.block_size for blocks in layout.array.shape[1:]]
    dense = sparse.new_zeros(*sparse.shape[:2], *tokens)
    for block, window in _places(layout, sparse.shape[1]):
        dense[window] = sparse[block]
    return dense


def to_sparse(dense, layout):
    sparse = dense.new_zeros(*dense.shape[:2], layout.blocks, *[layout.block_size] * 2)
    for block, window in _places(layout, dense.shape[1]):
        sparse[block] = dense[window]
    return sparse


def random_bits(layout, heads):
    """Booleans [heads, Z, s, s], in which each block's second query sees nothing."""
    bits = torch.rand(heads, layout.blocks, *[layout.block_size] * 2) < 0.7
    bits[:, :, 1] = False
    return bits


def visibility(layout, heads, bits=None):
    """Booleans [1, heads, queries, keys]."""
    shape = (1, heads, layout.blocks, *[layout.block_size] * 2)
    return to_dense((torch.tensor(True) if bits is None else bits).expand(shape), layout)


def prefix_rule(visible, prefix):
    queries, keys = map(torch.arange, visible.shape[-2:])
    return visible & ((keys < prefix) | (keys <= queries[:, None]))


def masked_softmax(scores, visible):
    return scores.masked_fill(~visible, -1e30).softmax(-1) * visible
