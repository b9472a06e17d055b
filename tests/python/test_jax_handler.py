"""What fastattn.jax refuses, and how its calls live within XLA."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import fastattn
import fastattn.jax
from jax_calls import to_jax
from reference import normal

Q = np.ones((2, 4, 2, 8), np.float32)
TABLE = np.int32([0, 4])
RAGGED = {"cu_seqlens_q": TABLE, "cu_seqlens_k": TABLE}


def attend(**options):
    return fastattn.jax.attention(Q, Q, Q, **options)


def dot_product(**options):
    return fastattn.jax.dot_product_attention(Q, Q, Q, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fastattn.jax.attention(Q, Q[:1], Q), "^attention: k has 1 sequences"),
        (lambda: fastattn.jax.attention(Q, Q, Q.astype("e")), "^attention: v has type"),
        (lambda: fastattn.jax.attention(Q, Q, None), "v is of type NoneType, but must be a JAX"),
        (lambda: fastattn.jax.softmax(torch.ones(3)), "Tensor, but must be a JAX or NumPy array"),
        (lambda: jax.jit(fastattn.softmax)(Q), "x is being traced by JAX, so call .* fastattn.jax"),
        (lambda: fastattn.jax.dot_product_attention(Q, None, Q), "key is of type NoneType"),
        (lambda: attend(dropout_p=0.1), "seed is None, but JAX has no global generator"),
        (lambda: attend(seed=0.5), "seed is 0.5, but must be one integer or one random key"),
        (lambda: attend(seed=jax.random.split(jax.random.key(0))), "one random key"),
        (lambda: attend(seqlens_k=jax.random.key(0)), "seqlens_k is a random key"),
        (lambda: attend(out=Q), "out is given, but JAX's arrays cannot be written"),
        (lambda: fastattn.jax.wkv7(*[Q] * 6, slots=TABLE), "slots is given, but JAX's arrays"),
        (lambda: jax.jit(lambda x: attend(scale=x))(0.5), "scale is .*, but must be a number"),
        (lambda: fastattn.jax.attention_scores(Q[0], Q[0], **RAGGED), "total_scores is None"),
        (
            lambda: fastattn.jax.rnnt_joint(Q[0], Q[0], TABLE, TABLE, packed=True),
            "max_nodes is None",
        ),
        (lambda: jax.grad(lambda x: attend(alibi=x).sum())(jnp.ones(2)), r"stop_gradient\(alibi\)"),
        (lambda: dot_product(mask=Q[..., :4]), "mask has type float32, but must be boolean"),
        (lambda: dot_product(local_window_size=(-1, 0)), "local_window_size is -1, outside 0"),
        (lambda: dot_product(implementation="other"), "implementation is 'other'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fastattn.ArgumentError, match=message):
        call()


def test_other_derivatives_are_refused():
    def loss(x):
        return fastattn.jax.softmax(x)[0]

    x = jnp.arange(3.0)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(loss, (x,), (x,))
    for second in (jax.hessian(loss), jax.grad(lambda x: jax.grad(loss)(x)[1])):
        with pytest.raises(fastattn.Error, match="softmax, which has no second derivative"):
            second(x)


def test_the_signature_is_that_of_jax():
    ours, theirs = (
        [(x.name, x.kind, x.default) for x in inspect.signature(f).parameters.values()]
        for f in (fastattn.jax.dot_product_attention, jax.nn.dot_product_attention)
    )
    assert ours == theirs


@pytest.mark.parametrize("length", [5, 2**32 + 1])
def test_a_fault_is_reported_once(length, device):
    q = to_jax(normal(*Q.shape, device=device))
    errors = fastattn.Error if device == "cuda" else (jax.errors.JaxRuntimeError, ValueError)
    with pytest.raises(errors, match=r"lengths_k\[1\]"):
        fastattn.jax.attention(q, q, q, seqlens_k=np.int64([4, length])).block_until_ready()
        fastattn.synchronize()
    assert np.isfinite(fastattn.jax.attention(q, q, q)).all()


def test_a_program_holds_no_address_and_no_callback():
    """So JAX's cache of compiled programs serves other processes."""

    def text():
        jax.clear_caches()
        loss = jax.grad(lambda q: fastattn.jax.attention(q, q, q, dropout_p=0.5, seed=1).sum())
        return jax.jit(loss).lower(Q).as_text()

    first = text()
    assert re.findall(r"custom_call @(\w+)", first) == ["fastattn_operation_1"] * 2
    assert first == text()


def test_eager_calls_with_new_seeds_compile_once():
    attend(dropout_p=0.5, seed=1)
    with jax.no_tracing():
        assert (np.asarray(attend(dropout_p=0.5, seed=2)) != Q).any()


def test_both_passes_use_a_key_once():
    def loss(q, key):
        return fastattn.jax.attention(q, q, q, dropout_p=0.5, seed=key).sum()

    with jax.debug_key_reuse(True):
        assert np.isfinite(jax.jit(jax.grad(loss))(Q, jax.random.key(0))).all()


def run_alone(script, **environment):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )


SHARDED = """
import os, sys
import jax, numpy as np
import fastattn, fastattn.jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 2)  # refused if the imports have started a backend
rng = np.random.default_rng(0)
x, weight = rng.normal(size=(4, 6, 8)).astype("f"), rng.normal(size=(8, 3)).astype("f")
mesh = Mesh(jax.devices(), ("batch",))
assert mesh.size == 2

def convolve(x, weight):
    return jax.vmap(lambda x: fastattn.jax.short_conv(x[None], weight)[0][0])(x)

def results(function, x):
    out, pull = jax.vjp(jax.jit(function), x, weight)
    return out, *pull(out)

expected = results(convolve, x)
split = jax.shard_map(convolve, mesh=mesh, in_specs=(P("batch"), P()), out_specs=P("batch"))
placed = jax.device_put(x, NamedSharding(mesh, P("batch")))
outcomes = [results(function, placed) for function in (split, convolve)]
with jax.set_mesh(jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))):
    batched = lambda x, weight: fastattn.jax.short_conv(x, weight)[0]
    outcomes.append(results(batched, jax.device_put(x, P("batch"))))
for outcome in outcomes:
    for ours, whole in zip(outcome, expected, strict=True):
        np.testing.assert_allclose(ours, whole, rtol=1e-5, atol=1e-5)

q = np.ones((4, 256, 4, 32), "f")
counts = []
for threads in (1, 1, 5):
    fastattn.set_num_threads(threads)
    fastattn.jax.attention(q, q, q).block_until_ready()
    counts.append(len(os.listdir("/proc/self/task")))
print(counts[2] - counts[1], "torch" in sys.modules)
"""


def test_two_devices_and_the_count_of_threads():
    """The gradient of a weight that the devices share is summed over them."""
    result = run_alone(SHARDED, OMP_NUM_THREADS="1")
    assert result.stdout == "4 False\n", result.stderr


def test_a_missing_handler_is_named(tmp_path):
    fastattn.softmax(Q)
    loaded = re.search(r"/\S*libfastattn\.so\S*", Path("/proc/self/maps").read_text())[0]
    alone = shutil.copy(loaded, tmp_path)
    result = run_alone("import fastattn.jax", FASTATTN_LIBRARY=str(alone))
    assert f"cannot load {tmp_path}/libfastattn_xla.so" in result.stderr


# Our structs' names and fields, and XLA's.
LAYOUTS = {
    "Version Api_Version": "major_version minor_version",
    "Metadata Metadata": "version=api_version traits state_type=state_type_id",
    "MetadataExtension Metadata_Extension": "base.type=extension_base.type metadata",
    "Buffer Buffer": "data rank extents=dims",
    "Text ByteSpan": "data=ptr size=len",
    "Array Array": "dtype size data",
    "Buffers Args": "count=size items=args",
    "Buffers Rets": "count=size items=rets",
    "Attributes Attrs": "count=size kinds=types names items=attrs",
    "ErrorRequest Error_Create_Args": "message code=errc",
    "ErrorRelease Error_Destroy_Args": "error",
    "Query<void*> Stream_Get_Args": "invocation=ctx value=stream",
    "Query<int32_t> DeviceOrdinal_Get_Args": "invocation=ctx value=device_ordinal",
    "MemoryRequest DeviceMemory_Allocate_Args": "invocation=ctx size alignment data",
    "MemoryRelease DeviceMemory_Free_Args": "invocation=ctx size data",
    "Frame CallFrame": "extensions=extension_start api invocation=ctx stage operands=args "
    "results=rets attributes=attrs",
    "Api Api": "create_error=XLA_FFI_Error_Create destroy_error=XLA_FFI_Error_Destroy "
    "get_stream=XLA_FFI_Stream_Get allocate=XLA_FFI_DeviceMemory_Allocate "
    "release=XLA_FFI_DeviceMemory_Free get_device_ordinal=XLA_FFI_DeviceOrdinal_Get",
}
CONSTANTS = {
    "kMajorVersion": "API_MAJOR",
    "kMetadataExtension": "Extension_Metadata",
    "kExecuteStage": "ExecutionStage_EXECUTE",
    "kArrayAttribute": "AttrType_ARRAY",
    "kStringAttribute": "AttrType_STRING",
    "kInt64": "DataType_S64",
    "kInvalidArgument": "Error_Code_INVALID_ARGUMENT",
    "kResourceExhausted": "Error_Code_RESOURCE_EXHAUSTED",
    "kInternal": "Error_Code_INTERNAL",
}


@pytest.mark.skipif(shutil.which("c++") is None, reason="needs a C++ compiler")
def test_our_declarations_match_the_header_of_jaxlib():
    claims = [f"{ours} == XLA_FFI_{theirs}" for ours, theirs in CONSTANTS.items()]
    for names, fields in LAYOUTS.items():
        ours, theirs = names.replace(" ", " XLA_FFI_").split()
        for field in fields.split():
            a, b = field.split("=")[0], field.split("=")[-1]
            claims.append(f"offsetof({ours}, {a}) == offsetof({theirs}, {b})")
            claims.append(f"sizeof({ours}{{}}.{a}) == sizeof({theirs}{{}}.{b})")
    source = '#include "xla/ffi/api/c_api.h"\n#include "ffi.h"\nusing namespace fastattn::xla;\n'
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    folders = [
        f"-I{x}" for x in (jax.ffi.include_dir(), Path(__file__).parents[2] / "bindings/xla")
    ]
    command = ["c++", "-std=c++17", "-w", "-fpermissive", "-fsyntax-only", *folders, "-xc++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
