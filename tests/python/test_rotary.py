"""rotary, alone and within cache_append."""

import numpy as np
import pytest
import torch

import fastattn
from reference import angles, assert_near, exact_leaves, gradients, normal, rotated

both_pairings = pytest.mark.parametrize("interleaved", [False, True])


@pytest.mark.parametrize(
    ("interleaved", "expected"), [(False, [0, -2, 1, 0]), (True, [0, 1, -2, 0])]
)
def test_a_quarter_turn_with_numpy(interleaved, expected):
    x, sin = np.array([[[[1, 0, 0, 2]]]], np.float32), np.ones((1, 2), np.float32)
    out = fastattn.rotary(x, 0 * sin, sin, interleaved=interleaved)
    assert out.ravel().tolist() == expected
    assert fastattn.rotary(out, 0 * sin, sin, interleaved=interleaved, inverse=True, out=out) is out
    np.testing.assert_array_equal(out, x)


@both_pairings
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_result_and_gradient(device, dtype, interleaved):
    cos, sin = angles(40, 16, device)
    # The extents and the kind of positions change from call to call.
    for tokens, rows in (
        ((2, 7), None),
        ((3, 9), None),
        ((3, 5), (3, 5)),
        ((2, 5), (1, 5)),
        ((11,), (11,)),
    ):
        x = normal(*tokens, 3, 48, dtype=dtype, device=device).requires_grad_()
        positions = rows and torch.randint(40, rows, device=device)
        out = fastattn.rotary(x, cos, sin, positions, interleaved=interleaved)
        (exact,), at = exact_leaves(x), torch.arange(tokens[-1]) if rows is None else positions
        expected, dout = rotated(exact, cos, sin, at, interleaved), normal(*x.shape, dtype=dtype)
        assert_near(out, expected)
        assert_near(*gradients(out, dout, [x]), *gradients(expected, dout, [exact]))
        assert torch.equal(
            fastattn.rotary(x.detach(), cos, sin, positions, interleaved=interleaved), out
        )


def test_in_place_on_part_of_a_projection(device):
    cos, sin = (table.half() for table in angles(9, 288, device))
    for _ in range(2):
        qkv = normal(2, 9, 6, 576, dtype=torch.float16, device=device)
        before, qk = qkv.clone(), qkv[:, :, :4]
        assert fastattn.rotary(qk, cos, sin, out=qk) is qk
        assert_near(qk, rotated(before[:, :, :4], cos, sin, torch.arange(9)))
        assert torch.equal(qkv[:, :, 4:], before[:, :, 4:])


@both_pairings
def test_cache_append_rotates_keys_only(device, interleaved):
    k, v = (normal(5, 2, width, dtype=torch.float16, device=device) for width in (32, 16))
    k_cache, v_cache = k.new_zeros(2, 4, 2, 32), v.new_zeros(2, 4, 2, 16)
    slots, positions = torch.tensor([[7, 0, 3, 4, 1], [9, 2, 2, 0, 5]], device=device)
    cos, sin = angles(10, 8, device)
    options = {"cos": cos, "sin": sin, "positions": positions, "interleaved": interleaved}
    fastattn.cache_append(k, v, k_cache, v_cache, slots, **options)
    assert_near(k_cache.flatten(0, 1)[slots], rotated(k, cos, sin, positions, interleaved))
    assert torch.equal(v_cache.flatten(0, 1)[slots], v)


def test_a_bad_position_is_a_fault(device):
    x, positions = normal(2, 1, 8, device=device), torch.tensor([3, 4], device=device)
    with pytest.raises(fastattn.Error, match=r"positions\[1\] is 4"):
        fastattn.rotary(x, *angles(4, 4, device), positions)
        fastattn.synchronize()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(3, 8)}, "x has rank 2"),
        ({"x": torch.zeros(3, 2, 8)}, "positions is required"),
        ({"x": torch.zeros(1, 5, 2, 8)}, "cos has 4 rows"),
        ({"x": torch.zeros(1, 3, 2, 6)}, "cos has 4 columns"),
        ({"sin": None}, "sin is of type NoneType"),
        ({"cos": torch.zeros(4, 4, requires_grad=True)}, "cos requires a gradient"),
        ({"out": torch.zeros(1, 3, 2, 4)}, r"out has shape \[1, 3, 2, 4\]"),
        ({"out": torch.zeros(1, 3, 2, 8, requires_grad=True)}, "out requires a gradient"),
    ],
)
def test_refusals(change, message):
    valid = {"x": torch.zeros(1, 3, 2, 8), "cos": torch.ones(4, 4), "sin": torch.zeros(4, 4)}
    fastattn.rotary(**valid)
    with pytest.raises(fastattn.ArgumentError, match=message):
        fastattn.rotary(**valid | change)
