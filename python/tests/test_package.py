"""What `pip install` leaves: the command, the imports and the stub."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import tessera
from tessera import _core


def command(*arguments):
    program = Path(sys.executable).with_name("tessera")
    return subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60)


def test_command(tmp_path):
    sides = {"src": {"mesh": [2], "placements": ["S0"]}, "dst": {"mesh": [3]}}
    (tmp_path / "case.json").write_text(json.dumps({"shape": [5, 3], **sides}))
    assert json.loads(command("run", tmp_path / "case.json", "--json").stdout)["ok"]
    assert command("--version").stdout.split() == ["tessera", tessera.__version__]
    assert command("plan", tmp_path / "absent.json").returncode != 0


def test_import_loads_no_framework_mpi_cuda_or_cxx_runtime():
    script = "import sys, tessera; print(*sys.modules, open('/proc/self/maps').read())"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "libtessera" in loaded
    assert not re.findall(r" torch | numpy |libmpi|libcuda|libnccl|libstdc\+\+", loaded)


def parameters(function):
    return [[a.arg for a in group] for group in (function.args.args, function.args.kwonlyargs)]


def check_against(nodes, owner):
    stubs = {node.name: node for node in nodes if hasattr(node, "name")}
    public = {name for name in vars(owner) if not name.startswith("_")}
    assert {name for name in stubs if not name.startswith("_")} == public
    for name, node in stubs.items():
        real = getattr(owner, name)
        if isinstance(node, ast.ClassDef):
            check_against(node.body, real)
        elif not isinstance(real, property):
            signature = re.sub(r"\\=?\d+", "...", real.__nb_signature__[0][0].split(" -> ")[0])
            assert parameters(ast.parse(f"{signature}: ...").body[0]) == parameters(node), name


def test_stub_matches_the_extension():
    check_against(ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text()).body, _core)
