"""What the generator infers for the Rust and Julia bindings, whose own tests run under ctest."""

import re
import shutil
from pathlib import Path

import pytest

from generator import emit_julia, emit_rust
from generator.families import families
from generator.parse import HeaderError, parse_headers

ROOT = Path(__file__).parents[2]
INTERFACE = parse_headers(ROOT / "include/fastattn/fastattn.h")


def with_operation(folder, fields, name="softmax_new"):
    shutil.copytree(ROOT / "include/fastattn", folder, dirs_exist_ok=True)
    struct = f"fastattn_{name}_args"
    (folder / "new.h").write_text(
        '#include "fastattn.h"\n'
        f"typedef struct {struct} {{\n  uint64_t struct_size;\n{fields}\n}} {struct};\n"
        f"FASTATTN_API fastattn_status fastattn_{name}(\n"
        f"    fastattn_plan plan, fastattn_stream stream, const {struct}* args);\n"
    )
    return parse_headers(folder / "new.h")


@pytest.mark.parametrize(
    ("pattern", "skipped"), [("rust/fastattn/src/*.rs", ""), ("julia/src/**/*.jl", "raw.jl")]
)
def test_every_entry_point_is_wrapped(pattern, skipped):
    paths = [path for path in (ROOT / "bindings").glob(pattern) if path.name != skipped]
    used = re.findall(r"(?:sys::|Raw\.)(\w+)", "".join(path.read_text() for path in paths))
    assert set(INTERFACE.functions) - set(used) == set()


def test_what_the_library_writes_is_an_output():
    """Rust would otherwise let a kernel write through a shared reference."""
    is_output = {
        (struct, member.name): member.written
        for family in families(INTERFACE)
        for struct, members in family.structs.items()
        for member in members
    }

    def checked_structs(code):
        names = re.findall(r"const (fastattn_\w+_args)& args", code)
        return [INTERFACE.aliases.get(name, name) for name in names]

    found = []
    for path in (ROOT / "src").rglob("*.cpp"):
        text = path.read_text()
        # A part is a function or a class. One that names no struct may check any of its file's.
        for part in re.split(r"\n};?\n", text):
            structs = checked_structs(part) or checked_structs(text)
            for field in re.findall(r"args\.(\w+),\s+Access::kWrite", part):
                found += [(struct, field) for struct in structs if (struct, field) in is_output]
    assert len(found) > 20
    assert [field for field in found if not is_output[field]] == []


def test_a_new_operation_needs_only_its_header(tmp_path):
    fields = """
        fastattn_tensor x;
        FASTATTN_OUT fastattn_tensor y; /* optional */
        fastattn_tensor z; /* output of another call */
        FASTATTN_OUT fastattn_tensor keys;
        FASTATTN_OUT fastattn_tensor values;

        fastattn_tensor type;"""
    interface = with_operation(tmp_path, fields)
    rust = emit_rust.emit(interface).partition("pub struct NewArgs")[2].partition("}")[0]
    assert re.findall(r"pub (\S+): TensorMut<", rust) == ["y", "keys", "values"]
    assert re.findall(r"pub (\S+): Tensor<", rust) == ["x", "z", "r#type"]
    assert "function new!(plan::Plan, stream::Stream" in emit_julia.emit_families(interface)


@pytest.mark.parametrize(
    ("fields", "name", "message"),
    [
        ("fastattn_tensor y; /* output */", "softmax_new", "marked FASTATTN_OUT"),
        ("FASTATTN_OUT int64_t y;", "softmax_new", "holds no tensor"),
        ("FASTATTN_OUT float* y;", "softmax_new", "how to fill"),
        ("int64_t has_x;", "softmax_new", "must enable numbers"),
        ("FASTATTN_OUT fastattn_tensor y;", "other_new", "no family"),
    ],
)
def test_what_cannot_be_made_safe_is_refused(tmp_path, fields, name, message):
    with pytest.raises(HeaderError, match=message):
        families(with_operation(tmp_path, fields, name))
