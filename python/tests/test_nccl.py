"""Which NCCL the package loads. Each test has a process of its own, and needs no GPU."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tessera import _core

LIBRARY = next(Path(_core.__file__).parent.glob("lib/libtessera_cuda.so*"), None)
pytestmark = pytest.mark.skipif(not LIBRARY, reason="built without CUDA")

PIP = "site-packages/nvidia/nccl/lib"
CLIENT = """
import ctypes, json, sys
from array import array
import tessera
from tessera import Layout, Mesh, Move

def mapped(name):
    lines = [line for line in open("/proc/self/maps") if name in line]
    return sorted({line.split(None, 5)[5].strip() for line in lines})

on_import = mapped("/libnccl") + mapped("/libcuda") + mapped("/libtessera_cuda")
%s
context, = tessera.Context.threads(1)
error = ""
try:
    context.enable_cuda(0, transport=%r)
except tessera.Error as refusal:
    error = str(refusal)
%s
context, = tessera.Context.threads(1)
whole, out = Layout(Mesh([1]), [2], "R"), array("d", [0, 0])
context.reshard([Move(whole, whole, "f64")], [array("d", [1, 2])], [out])
assert not on_import and out.tolist() == [1, 2]
print(json.dumps([mapped("/libnccl"), error]))
"""


def enable(before="", after="", transport="nccl", launcher=()):
    """Gives the NCCL libraries that the process has loaded, and the error of enable_cuda()."""
    command = [*launcher, sys.executable, "-c", CLIENT % (before, transport, after)]
    return json.loads(subprocess.check_output(command, timeout=120))


def only(*sites):
    """Code that replaces the environment's packages."""
    kept = "[entry for entry in sys.path if not entry.endswith('-packages')]"
    return f"sys.path[:] = {[str(site) for site in sites]} + {kept}"


def make_nccl(folder, version=22703):
    folder.mkdir(parents=True, exist_ok=True)
    library = folder.resolve() / "libnccl.so.2"
    source = f"int ncclGetVersion(int *version) {{ *version = {version}; return 0; }}"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libnccl.so.2", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    return str(library)


def test_it_links_no_part_of_cuda():
    needed = re.findall(r"NEEDED.*\[(.*)\]", subprocess.getoutput(f"readelf -d '{LIBRARY}'"))
    assert "libtessera.so.1" in needed
    assert not [name for name in needed if "cuda" in name or "nccl" in name]


@pytest.mark.parametrize("folder", [f"python3/{PIP}", "python3/site-packages/torch/lib", "."])
def test_it_finds_what_pip_or_conda_installed(tmp_path, folder):
    library = make_nccl(tmp_path / folder)
    loaded, error = enable(only(tmp_path / "python3/site-packages"))
    assert loaded == [library]
    assert "2.27" not in error


def test_the_one_beside_pytorch_comes_first(tmp_path):
    make_nccl(tmp_path / "user" / PIP)
    by_pip = make_nccl(tmp_path / "python3" / PIP)
    by_conda = make_nccl(tmp_path)
    (tmp_path / "python3/site-packages/torch").mkdir()
    sites = only(tmp_path / "user/site-packages", tmp_path / "python3/site-packages")
    assert enable(sites)[0] == [by_pip]
    (tmp_path / "libtorch_cuda.so").touch()
    assert enable(sites)[0] == [by_conda]


def test_one_that_is_loaded_is_kept(tmp_path):
    make_nccl(tmp_path / PIP)
    first = make_nccl(tmp_path / "elsewhere", 22605)
    loaded, error = enable(f"{only(tmp_path / 'site-packages')}; ctypes.CDLL({first!r})")
    assert loaded == [first]
    assert f"NCCL 2.26.5 is loaded, and Tessera needs 2.27 or later; it is {first}" in error


def test_staging_loads_none(tmp_path):
    make_nccl(tmp_path / PIP)
    assert enable(only(tmp_path / "site-packages"), transport="staged")[0] == []


def test_pytorch_still_gets_its_own():
    report = "print(*{l.split(None, 5)[5] for l in open('/proc/self/maps') if '/libnccl' in l})"
    own = subprocess.check_output([sys.executable, "-c", f"import torch; {report}"], text=True)
    loaded, _ = enable(after="import torch")
    assert loaded == [own.strip()] if own.strip() else len(loaded) <= 1


def test_with_the_systems_libraries_hidden():
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    if list(LIBRARY.parent.glob("../../nvidia/nccl")) or list(
        Path(sys.prefix).glob("lib/libnccl*")
    ):
        pytest.skip("this environment has an NCCL")
    ldconfig = shutil.which("ldconfig") or "/sbin/ldconfig"
    files = re.findall(r"=> (.*/lib(?:nccl|cuda).*)", subprocess.getoutput(f"{ldconfig} -p"))
    hide = "".join(f"mount --bind /dev/null '{file}' && " for file in [*files, "/etc/ld.so.cache"])
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{hide} exec "$@"', "sh"]
    launcher += ["env", "--unset=LD_LIBRARY_PATH"]
    loaded, error = enable(only(), launcher=launcher)
    assert loaded == []
    assert re.search("cannot load NCCL 2.27 or later: .*libnccl.so.2", error)
    assert "CUDA is unavailable" in enable(only(), transport="auto", launcher=launcher)[1]
