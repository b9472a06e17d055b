"""The package's imports go down its layers and form no cycle, wherever in a file they stand."""

import ast
import graphlib
import importlib.util
import pickle
from collections.abc import Iterator
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "bindings/python/fastattn"
# From the lowest. Every other module is in the public layer, above these.
LAYERS = ("_runtime", "_arrays", "_ops")


def read_package() -> dict[str, str]:
    """The sources by dotted path, in which a package's own is named `__init__`."""
    return {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text()
        for path in sorted(PACKAGE.rglob("*.py"))
    }


def imported_names(source: str, package: str) -> Iterator[str]:
    """In full. `from a import b` gives a.b, whether or not b is a module."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield importlib.util.resolve_name(name, package)


def imports_of(module: str, sources: dict[str, str]) -> set[str]:
    """The modules that it names, and the packages around them that are not also around it."""
    found = set()
    for name in imported_names(sources[module], module.rpartition(".")[0]):
        parts = name.split(".")
        prefixes = [".".join(parts[: count + 1]) for count in range(len(parts))]
        files = [x for prefix in prefixes for x in (prefix, f"{prefix}.__init__") if x in sources]
        found.update(x for x in files[:-1] if not module.startswith(x.removesuffix("__init__")))
        found.update(files[-1:])
    return found


def layer_of(module: str) -> int:
    folder = module.split(".")[1]
    return LAYERS.index(folder) if folder in LAYERS else len(LAYERS)


def back_imports(sources: dict[str, str]) -> list[tuple[str, str]]:
    pairs = [(module, x) for module in sources for x in sorted(imports_of(module, sources))]
    return [(module, x) for module, x in pairs if layer_of(x) > layer_of(module)]


def cycle(sources: dict[str, str]) -> list[str]:
    try:
        graphlib.TopologicalSorter({x: imports_of(x, sources) for x in sources}).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


def planted(module: str, code: str) -> dict[str, str]:
    sources = read_package()
    sources[module] += f"\n{code}\n"
    return sources


def test_no_import_goes_back() -> None:
    assert back_imports(read_package()) == []


def test_there_is_no_cycle() -> None:
    assert cycle(read_package()) == []


def test_the_top_holds_no_private_module_outside_the_layers() -> None:
    tops = {module.split(".")[1] for module in read_package()}
    assert {x for x in tops if x.startswith("_")} == {"__init__", "__main__", *LAYERS}


@pytest.mark.parametrize(
    ("code", "target"),
    [
        ("from .._ops.softmax import softmax", "_ops.softmax"),
        ("from .._ops import softmax", "_ops.softmax"),
        ("import fastattn.rwkv.model", "rwkv.model"),
        ("from .. import Error", "__init__"),
        ("def late():\n    from .._arrays import NUMPY", "_arrays.__init__"),
        ("if TYPE_CHECKING:\n    from .._arrays.base import Arrays", "_arrays.base"),
        ("importlib.import_module('.._ops.staged', __package__)", "_ops.staged"),
    ],
)
def test_a_planted_back_import_is_found(code: str, target: str) -> None:
    module = "fastattn._runtime.handles"
    assert (module, f"fastattn.{target}") in back_imports(planted(module, code))


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("fastattn._runtime.errors", "from .handles import Context"),
        ("fastattn._arrays.base", "if TYPE_CHECKING:\n    from .function import Function"),
        ("fastattn._arrays.torch_operators", "def late():\n    from . import arrays_of"),
    ],
)
def test_a_planted_cycle_within_a_layer_is_found(module: str, code: str) -> None:
    sources = planted(module, code)
    assert back_imports(sources) == []
    assert module in cycle(sources)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("fastattn", "ArgumentError"),
        ("fastattn", "Error"),
        ("fastattn.blocksparse._layout", "Layout"),
        ("fastattn.compat.apex._transducer", "TransducerJoint"),
        ("fastattn.compat.apex._transducer", "TransducerLoss"),
        ("fastattn.compat.blocksparse", "BlocksparseTransformer"),
        ("fastattn.rwkv._blocks", "AttWeights"),
        ("fastattn.rwkv._blocks", "FfnWeights"),
        ("fastattn.rwkv._call", "Matrix"),
        ("fastattn.rwkv.model", "Layer"),
        ("fastattn.rwkv.model", "Model"),
    ],
)
def test_a_class_stays_where_stored_pickles_look_for_it(module: str, name: str) -> None:
    assert pickle.loads(f"c{module}\n{name}\n.".encode()).__module__ == module
