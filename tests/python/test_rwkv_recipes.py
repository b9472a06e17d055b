"""The RWKV recipes of docs/guide/migrating.md, run as they are printed."""

import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import fastattn
from families import rwkv7
from families.rwkv4.weights import Size, random_checkpoint
from fastattn.compat import rwkv as compat
from fastattn.rwkv.model import load
from reference import assert_near, exact_leaves, gradients, normal

PAGE = Path(__file__).parents[2] / "docs/guide/migrating.md"
C, HEADS, N, RANK, VOCABULARY = 128, 2, 64, 8, 2000


def recipe(heading):
    """The first code under the heading."""
    section = PAGE.read_text().partition(f"# {heading}\n")[2]
    return re.search(r"^```py\w*\n(.*?)^```", section, flags=re.DOTALL | re.MULTILINE)[1]


def defined_by(source):
    exec(source, names := {})
    return names


def recurrence(r, decay, k, v, state, a=None, b=None, u=None):
    """Token by token, on [B, T, H, N] and a state [B, H, key, value]."""
    ys = []
    for t in range(r.shape[1]):
        pair = k[:, t, :, :, None] * v[:, t, :, None]
        new = decay[:, t, :, :, None] * state + pair
        if u is None:
            new = read = new + b[:, t, :, :, None] * (a[:, t, :, None] @ state)
        else:
            read = state + u[:, :, None] * pair
        ys.append((r[:, t, :, None] @ read)[:, :, 0])
        state = new
    return torch.stack(ys, 1), state


def streams(device, dtype=torch.float32, batch=2):
    """r, w, k, v, a, b."""
    r, w, k, v, kappa = normal(5, batch, 21, HEADS, N, device=device)
    kappa = torch.nn.functional.normalize(kappa, dim=-1)
    return [x.to(dtype) for x in (r, w, k, v, -kappa, 0.5 * kappa)]


# The factor of decay, as each of RWKV-LM's kernels computes it from w.
DECAYS = {
    "RWKV7_CLAMPW_CUDA": lambda w: torch.exp(-(torch.e**-0.5) / (1 + torch.exp(-w))),
    "RUN_CUDA_RWKV7g": lambda w: torch.exp(-torch.exp(w)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize("name", DECAYS)
@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_rwkv_lm(tmp_path, device, name, scripted, dtype):
    (tmp_path / "model.py").write_text(recipe("RWKV-LM"))  # TorchScript reads source from a file
    spec = importlib.util.spec_from_file_location("model", tmp_path / "model.py")
    spec.loader.exec_module(model := importlib.util.module_from_spec(spec))
    function = getattr(model, name)
    leaves = [x.flatten(2).requires_grad_() for x in streams(device, dtype)]
    y = (torch.jit.script(function) if scripted else function)(*leaves)
    exact = exact_leaves(*leaves)
    r, w, k, v, a, b = (x.unflatten(2, (HEADS, N)) for x in exact)
    expected = recurrence(r, DECAYS[name](w), k, v, r.new_zeros(2, HEADS, N, N), a, b)[0].flatten(2)
    assert_near(y, expected)
    dy = normal(*y.shape, dtype=dtype)
    for pair in zip(gradients(y, dy, leaves), gradients(expected, dy, exact), strict=True):
        assert_near(*pair, units=3)


def test_chatrwkv_kernels_refuse_bad_shapes():
    r, w, k, v, a, b = (x.flatten(2) for x in streams("cpu", batch=1))
    state, y = torch.zeros(HEADS, N, N), torch.zeros_like(r)
    with pytest.raises(fastattn.ArgumentError, match="H is 3, but must divide C"):
        compat.wkv7s_forward(1, 21, C, 3, state, r, w, k, v, a, b, y)
    with pytest.raises(fastattn.ArgumentError, match=r"state has shape \[2, 64, 64\]"):
        compat.wkv7s_forward(1, 21, C, 4, state, r, w, k, v, a, b, y)
    assert not state.any() and not y.any()


def block_shapes(version):
    """The tensors that a block has beyond RWKV-4's, or in their place."""
    vector, shapes = (1, 1, C), {"att.ln_x.weight": (C,), "att.ln_x.bias": (C,)}
    if version == 7:
        vectors = [f"x_{x}" for x in "rwkvag"] + ["w0", "a0", "v0", "k_k", "k_a"]
        shapes |= {f"att.{name}": vector for name in vectors}
        shapes |= {f"att.{x}1": (C, RANK) for x in "wavg"} | {
            f"att.{x}2": (RANK, C) for x in "wavg"
        }
        return shapes | {"att.r_k": (HEADS, N), "ffn.x_k": vector}
    shapes |= {"att.gate.weight": (C, C)}
    if version == 5:
        shapes |= {f"att.time_mix_{x}": vector for x in "kvrg"} | {"att.time_decay": (HEADS, N)}
        shapes |= {f"ffn.time_mix_{x}": vector for x in "kr"}
    else:
        shapes |= {f"att.time_maa_{x}": vector for x in "xwkvrg"} | {"att.time_decay": vector}
        shapes |= {f"ffn.time_maa_{x}": vector for x in "kr"}
        shapes |= {"att.time_maa_w1": (C, 5 * RANK), "att.time_maa_w2": (5, RANK, C)}
        shapes |= {"att.time_decay_w1": (C, RANK), "att.time_decay_w2": (RANK, C)}
    return shapes | {"att.time_faaaa": (HEADS, N)}


def checkpoint(version):
    weights = random_checkpoint(Size(2, C, 2 * C, VOCABULARY), torch.device("cpu"))
    weights = {name: value.float() for name, value in weights.items()}
    if version == 4:
        return weights
    dropped = r"time_|ffn\.receptance" if version == 7 else "time_"
    weights = {name: value for name, value in weights.items() if not re.search(dropped, name)}
    for layer in (0, 1):
        for name, shape in block_shapes(version).items():
            is_vector = len(shape) == 1 or shape[0] == 1
            value = torch.rand(shape) if is_vector else normal(*shape) * max(shape) ** -0.5
            weights[f"blocks.{layer}.{name}"] = value
    return weights


@pytest.fixture
def forget_package():
    """A function that lets rwkv.model be imported anew. What the imports change is undone."""
    pytest.importorskip("rwkv")
    backends = torch.backends
    settings = backends.cudnn.benchmark, backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32
    jit_autocast = torch._C._jit_set_autocast_mode(True)

    def forget():
        sys.modules.pop("rwkv.model", None)
        backends.cudnn.benchmark, backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32 = (
            settings
        )

    with mock.patch.dict(os.environ):
        yield forget
    forget()
    torch._C._jit_set_autocast_mode(jit_autocast)


def continued(model, logits, state):
    """The logits given, and those of a second piece of prompt and of one more token."""
    more, state = model.forward(list(range(40)), state)
    return torch.stack([logits, more, model.forward([7], state)[0]]).float().cpu()


GPU_STRATEGIES = [
    pytest.param(f"cuda {x}", marks=pytest.mark.gpu) for x in ("fp32", "fp16", "fp16i8")
]


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
@pytest.mark.parametrize("jit", "01")
@pytest.mark.parametrize("strategy", ["cpu fp32", *GPU_STRATEGIES])
@pytest.mark.parametrize("version", [4, 5, 6, 7])
def test_rwkv_package(forget_package, tmp_path, version, strategy, jit):
    if version == 7:  # which has no i8
        strategy = strategy.replace("fp16i8", "bf16")
    weights, path = checkpoint(version), str(tmp_path / "model")
    torch.save(weights, f"{path}.pth")
    os.environ.update(RWKV_JIT_ON="0", RWKV_CUDA_ON="0", RWKV_V7_ON=str(int(version == 7)))
    plain_strategy = "cpu fp32i8" if strategy.endswith("i8") else "cpu fp32"
    plain = importlib.import_module("rwkv.model").RWKV(path, plain_strategy)
    expected = continued(plain, *plain.forward([187, 510, 1563], None))
    with pytest.raises(fastattn.Error, match="call import_package before"):
        compat.import_package()
    forget_package()

    os.environ["RWKV_JIT_ON"] = jit
    source = recipe("ChatRWKV").replace("path/to/model", path).replace("cpu fp32", strategy)
    if version != 7:
        source = re.sub(".*RWKV_V7_ON.*", "", source)
    owner, name = (compat.rwkv, "wkv") if version == 4 else (compat, f"wkv{max(version, 6)}")
    with mock.patch.object(owner, name, wraps=getattr(owner, name)) as recurrence_here:
        names = defined_by(source)
        actual = continued(names["model"], names["logits"], names["state"])
    assert recurrence_here.call_count == 4  # two layers, and two pieces of prompt
    assert compat.import_package().RWKV is names["RWKV"]
    # The logits reach 4. On a GPU the package works in 16 bits, or multiplies float32 as TF32.
    error = 1e-4 if strategy == "cpu fp32" else 0.1
    torch.testing.assert_close(actual, expected, rtol=0, atol=error)


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
@pytest.mark.parametrize(("heads", "head_size"), [(3, 13), (3, 64)])
def test_rwkv7_model_equals_the_package(forget_package, tmp_path, device, heads, head_size):
    size = rwkv7.Size(3, heads * head_size, 101, 51, head_size, ranks=(5, 7, 3, 19))
    torch.save(rwkv7.weights.random_checkpoint(size, torch.device("cpu")), tmp_path / "model.pth")
    os.environ.update(RWKV_JIT_ON="0", RWKV_CUDA_ON="0", RWKV_V7_ON="1")
    theirs = importlib.import_module("rwkv.model").RWKV(str(tmp_path / "model"), "cpu fp32")
    tokens = torch.randint(size.vocabulary, (1, 80))
    expected, their_state = theirs.forward(tokens[0].tolist(), None, full_output=True)

    for dtype, error in {torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 0.16}.items():
        model = load(tmp_path / "model.pth", dtype=dtype, device=device)
        prompt, rest = tokens.to(device).split([77, 3], 1)
        state = model.new_state()
        logits = [model.logits(model.hidden(prompt, state))[0], *(model(x, state) for x in rest.T)]
        torch.testing.assert_close(torch.cat(logits).cpu(), expected, rtol=0, atol=error)
        ours = [part[0].float().cpu() for layer in state for part in layer]
        torch.testing.assert_close(ours, their_state, rtol=error, atol=2 * error)
