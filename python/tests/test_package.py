"""What `pip install` leaves: the command and the imports."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import tessera


def command(*arguments):
    program = Path(sys.executable).with_name("tessera")
    return subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60)


def test_command(tmp_path):
    sides = {"src": {"mesh": [2], "placements": ["S0"]}, "dst": {"mesh": [3]}}
    (tmp_path / "case.json").write_text(json.dumps({"shape": [5, 3], **sides}))
    assert json.loads(command("run", tmp_path / "case.json", "--json").stdout)["ok"]
    assert command("--version").stdout.split() == ["tessera", tessera.__version__]
    assert version("tessera") == tessera.__version__
    assert command("plan", tmp_path / "absent.json").returncode != 0


def test_import_loads_no_framework_mpi_cuda_or_cxx_runtime():
    script = "import sys, tessera; print(*sys.modules, open('/proc/self/maps').read())"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "libtessera" in loaded
    assert not re.findall(r" torch | numpy |libmpi|libcuda|libnccl|libstdc\+\+", loaded)


def test_the_cuda_library_loads_the_nccl_that_pytorch_ships():
    package = Path(tessera.__file__).parent
    library, wheel = package / "lib" / "libtessera_cuda.so.1", package.parent / "nvidia" / "nccl"
    if not (library.exists() and wheel.exists()):
        pytest.skip("needs a build with CUDA, and NVIDIA's NCCL wheel")
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
    loaded = subprocess.check_output([sys.executable, "-c", script, library], text=True)
    assert str(wheel.resolve() / "lib" / "libnccl.so.2") in loaded
