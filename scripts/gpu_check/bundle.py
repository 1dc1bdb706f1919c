"""Gathers on a Debian-like machine what an offline one may lack, and puts it to use there.

bin/pkg-config  this machine's, with its own loader and C library, so it runs under any glibc
include/, lib/  jansson, xxHash, cmocka and the reference BLAS, which need only the C library
wheels/         what builds and tests the Python package, in pure Python
"""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from gpu_check import PROJECT, SetupError

MOST_BYTES = 40 << 20
MARK = "gpu-check-bundle"  # A file that holds the processor's name.
PACKAGES = "binutils pkg-config libjansson-dev libxxhash-dev libcmocka-dev libblas-dev"

# For each pkg-config module that the build asks for: its name on Debian, and its library.
MODULES = {
    "jansson": ("jansson", "libjansson.so"),
    "libxxhash": ("libxxhash", "libxxhash.so"),
    "cmocka": ("cmocka", "libcmocka.so"),
    "cblas": ("blas-netlib", "blas/libblas.so"),  # OpenBLAS alone would fill the bundle.
}
HEADERS = {
    "jansson": "jansson.h",
    "libxxhash": "xxhash.h",
    "cmocka": "cmocka.h",
    "cblas": "cblas-netlib.h",
}

PINNED = ("nanobind", "pytest", "scikit-build-core")  # In python/tests/requirements.txt.
# pip evaluates markers for the running interpreter, so it would leave out what 3.10 needs.
UNPINNED = ("pip", "exceptiongroup", "tomli", "typing-extensions")


def output_of(*command: str | Path, given: str = "") -> str:
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def gather_pkg_config(bundle: Path) -> None:
    program = output_of("sh", "-c", "command -v pkg-config")
    files = [program, *re.findall(r"(/\S+) \(0x", output_of("ldd", program))]
    (bundle / "libexec").mkdir()
    for file in files:
        shutil.copy(file, bundle / "libexec")
    loader = next(Path(file).name for file in files if Path(file).name.startswith("ld-"))
    script = bundle / "bin/pkg-config"
    script.write_text(
        '#!/bin/sh\nown=$(dirname "$0")/../libexec\n'
        f'exec "$own/{loader}" --library-path "$own" "$own/pkg-config" "$@"\n'
    )
    script.chmod(0o755)


def gather_module(bundle: Path, name: str) -> None:
    module, library_name = MODULES[name]
    library = Path(output_of("cc", f"-print-file-name={library_name}"))
    soname = re.findall(r"SONAME +(\S+)", output_of("objdump", "-p", library))[0]
    for copy in (library.name, soname):  # Not a link, which some ways of copying drop.
        shutil.copy(library, bundle / "lib" / copy)

    source = f"#include <stdarg.h>\n#include <setjmp.h>\n#include <{HEADERS[name]}>\n"
    stem = name.removeprefix("lib")
    for header in map(Path, output_of("cc", "-M", "-xc", "-", given=source).split()):
        if header.name.startswith(stem):
            copy = f"{stem}.h" if header.name == HEADERS[name] else header.name
            shutil.copy(header, bundle / "include" / copy)

    (bundle / f"lib/pkgconfig/{name}.pc").write_text(
        f"Name: {name}\nDescription: A copy of {module}\n"
        f"Version: {output_of('pkg-config', '--modversion', module)}\n"
        "Cflags: -I${pcfiledir}/../../include\n"
        f"Libs: -L${{pcfiledir}}/.. -l{library.stem.removeprefix('lib')}\n"
    )


def gather_wheels(bundle: Path) -> None:
    lines = (PROJECT / "python/tests/requirements.txt").read_text().splitlines()
    pins = [line for line in lines if line.partition("==")[0] in PINNED]
    pure = ["--only-binary=:all:", "--platform=any", "--implementation=py", "--python-version=3.10"]
    download = [sys.executable, "-m", "pip", "download", *pure]
    output_of(*download, "--dest", bundle / "wheels", *pins, *UNPINNED)


def gather(destination: Path) -> int:
    """Makes the bundle, in place of an earlier one. Returns its size in bytes."""
    if any(destination.glob("*")) and not (destination / MARK).exists():
        raise SetupError(f"{destination} is neither empty nor a bundle")
    output_of("bash", "-c", f'. "$0"; require {PACKAGES}', PROJECT / "scripts/common.sh")
    with tempfile.TemporaryDirectory() as temporary:
        bundle = Path(temporary, "bundle")
        for folder in ("bin", "include", "lib/pkgconfig"):
            (bundle / folder).mkdir(parents=True)
        (bundle / MARK).write_text(platform.machine())
        gather_pkg_config(bundle)
        for name in MODULES:
            gather_module(bundle, name)
        gather_wheels(bundle)
        size = sum(file.stat().st_size for file in bundle.rglob("*") if file.is_file())
        if size > MOST_BYTES:
            raise SetupError(f"the bundle has {size} bytes, more than {MOST_BYTES}")
        for entry in bundle.iterdir():
            shutil.rmtree(destination / entry.name, ignore_errors=True)
        shutil.copytree(bundle, destination, dirs_exist_ok=True)
    return size


def use(bundle: Path, site: Path) -> None:
    """Has later commands find the bundle's libraries, and its wheels, unpacked into `site`."""
    if not (bundle / MARK).is_file():
        raise SetupError(f"{bundle} is not a bundle; make one with --bundle")
    if (processor := (bundle / MARK).read_text()) != platform.machine():
        raise SetupError(f"the bundle is for {processor}, and this is {platform.machine()}")
    for _, library in MODULES.values():
        ctypes.CDLL(str(bundle / "lib" / Path(library).name))  # Raises if glibc is too old.
    shutil.rmtree(site, ignore_errors=True)
    for wheel in bundle.glob("wheels/*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    os.environ["PKG_CONFIG"] = str(bundle / "bin/pkg-config")
    os.environ["PKG_CONFIG_LIBDIR"] = str(bundle / "lib/pkgconfig")
    os.environ.pop("PKG_CONFIG_PATH", None)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(site), os.environ["PYTHONPATH"]])
