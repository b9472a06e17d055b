"""Checkpoints as people save them, and what release 1.0 stored."""

import argparse
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import fastattn
from families import rwkv4, rwkv7
from fastattn import rwkv
from fastattn.rwkv.model import Layer, Model, Model7, load

CPU, TOKENS = torch.device("cpu"), torch.tensor([[3, 1, 4, 1, 5]])


def checkpoint(version):
    if version == 4:
        return rwkv4.weights.random_checkpoint(rwkv4.Size(2, 32, 48, 20), CPU)
    return rwkv7.weights.random_checkpoint(rwkv7.Size(2, 32, 48, 20, 16, (5, 8, 3, 9)), CPU)


def prefixed(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


NOTES = {"epoch": 3, "loss": torch.tensor(2.5), "rng": torch.get_rng_state(), "optimizer": {}}
SAVERS = {
    "plain.pth": torch.save,
    "plain.safetensors": save_file,
    "UPPER.SAFETENSORS": save_file,
    "short.st": save_file,
    "plain.npz": lambda weights, path: np.savez(path, **weights),
    "legacy.pth": lambda x, path: torch.save(x, path, _use_new_zipfile_serialization=False),
    "wrapped.pt": lambda x, path: torch.save(prefixed("module._orig_mod.", x) | NOTES, path),
    "lightning.ckpt": lambda x, path: torch.save(
        {"state_dict": prefixed("model.", x)} | NOTES, path
    ),
    "deepspeed.pt": lambda x, path: torch.save({"module": prefixed("_forward_module.", x)}, path),
    "squeezed.pth": lambda x, path: torch.save(
        {k: v.squeeze().double() for k, v in x.items()}, path
    ),
    "parameters.pth": lambda x, path: torch.save({k: torch.nn.Parameter(x[k]) for k in x}, path),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(("version", "kind"), [(4, Model), (7, Model7)])
def test_reads_like_the_plain_mapping(tmp_path, version, kind, name):
    SAVERS[name](checkpoint(version), tmp_path / name)
    for uint8 in (False, True):
        shares = []
        model = fastattn.rwkv.model.load(str(tmp_path / name), uint8=uint8, progress=shares.append)
        assert type(model) is kind
        assert torch.equal(model(TOKENS), load(checkpoint(version), uint8=uint8)(TOKENS))
        assert len(shares) > 20 and shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize("name", ["plain.pth", "plain.safetensors"])
def test_a_model_outlasts_its_file(tmp_path, name):
    path = tmp_path / name
    SAVERS[name]({key: value.float() for key, value in checkpoint(7).items()}, path)
    model = load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert torch.equal(model(TOKENS), load(checkpoint(7))(TOKENS))


@pytest.mark.parametrize("name", ["plain.pth", "legacy.pth", "plain.safetensors", "plain.npz"])
def test_damaged_files_are_named(tmp_path, name):
    path = tmp_path / name
    SAVERS[name](checkpoint(7), path)
    whole = path.read_bytes()
    for content, words in (
        (whole[:-100], "is truncated"),
        (whole[:50], "is truncated"),
        (b"", "is empty"),
        (b"<!DOCTYPE html><title>404</title>", "is truncated, or not the"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
    ):
        path.write_bytes(content)
        with pytest.raises(fastattn.ArgumentError, match=f"{name} {words}"):
            load(path)


def test_objects_in_a_file_are_named(tmp_path):
    torch.save({"state_dict": checkpoint(7), "args": argparse.Namespace()}, tmp_path / "run.ckpt")
    with pytest.raises(
        fastattn.ArgumentError, match=r"^\S+run\.ckpt holds an object of argparse\.Namespace"
    ):
        load(tmp_path / "run.ckpt")


def test_wrong_contents_are_named():
    weights, one = checkpoint(7), torch.ones(32)
    extras = {f"blocks.0.ffn.s{index}": one for index in range(11)}
    for source, words in (
        ({"blocks.0.att.time_faaaa": one, "blocks.0.att.time_mix_k": one}, "so it is RWKV-5,"),
        ({"blocks.0.att.time_faaaa": one, "blocks.0.att.time_maa_x": one}, "so it is RWKV-6,"),
        ({"model.layers.0.attn.r_k": one}, "flash-linear-attention's conversion"),
        ({"wte.weight": one}, "nor RWKV-7's blocks.0.att.r_k, but wte.weight"),
        ({x: weights[x] for x in weights if x != "blocks.1.att.k_a"}, "has no blocks.1.att.k_a"),
        (weights | extras, "blocks.0.ffn.s7 and 3 more, which RWKV-7 does not use"),
        (weights | {"module.emb.weight": one}, "both emb.weight and module.emb.weight"),
        (weights | {"ln_out.bias": one.byte()}, "ln_out.bias has type torch.uint8"),
        (
            weights | {"blocks.1.att.w1": weights["blocks.1.att.w1"].T},
            "blocks.1.att.w1 has shape [5, 32], but must have [32, any]",
        ),
        (weights | {"ln_out.bias": np.zeros(32, "V2")}, "ln_out.bias has type |V2"),
        (
            checkpoint(4) | {"blocks.1.ffn.value.weight": torch.ones(48, 32)},
            "blocks.1.ffn.value.weight has shape [48, 32], but must have [32, 48]",
        ),
        ([weights], "source is of type list"),
    ):
        with pytest.raises(fastattn.ArgumentError, match=re.escape(words)):
            load(source)
    with pytest.raises(fastattn.ArgumentError, match=r"dtype is torch\.int8"):
        load(weights, dtype=torch.int8)


def stored_by_1_0(device):
    """Written by release 1.0 on the CPU, for small random models. Never write it again.

    "model4" is a pickled float32 Model with uint8 matrices, of "weights4". Each "state" is that of
    a model after a prompt, and its "logits" are that model's for the "tokens" that follow.
    """
    classes = [Model, Layer, rwkv.AttWeights, rwkv.FfnWeights, rwkv.Matrix]
    with torch.serialization.safe_globals(classes):
        return torch.load(Path(__file__).with_name("rwkv_1.0.pt"), device)


def test_matrices_of_1_0_give_the_same_results(device):
    stored = stored_by_1_0(device)
    old, new = stored["model4"], load(stored["weights4"], device=device, uint8=True)
    torch.testing.assert_close(new.head, old.head, rtol=0, atol=0)
    torch.testing.assert_close(new.layers[1].ffn.value, old.layers[1].ffn.value, rtol=0, atol=0)
    logits = old(stored["tokens"], stored["state4_uint8"])
    torch.testing.assert_close(logits, stored["logits4_uint8"], rtol=0, atol=2e-5)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 2e-5), ("float16", 1e-2)])
@pytest.mark.parametrize("version", [4, 7])
def test_states_of_1_0_give_the_same_results(device, version, dtype, error):
    stored = stored_by_1_0(device)
    model = load(stored[f"weights{version}"], dtype=getattr(torch, dtype), device=device)
    state = stored[f"state{version}_{dtype}"]
    model(stored["tokens"][:, :-1], state)
    logits = model(stored["tokens"][:, -1], state)
    torch.testing.assert_close(logits, stored[f"logits{version}_{dtype}"], rtol=0, atol=error)
