"""This machine's GPUs and its build, or in a rehearsal the stand-ins that take their place."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from gpu_check import PROJECT, SetupError, bundle
from gpu_check.runner import Command, Runner

# Unless the caller has set them.
ENVIRONMENT = {
    "CMAKE_BUILD_PARALLEL_LEVEL": str(len(os.sched_getaffinity(0))),
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_DEBUG": "WARN",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # NCCL's threads need cores of their own.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMP_NUM_THREADS": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONUNBUFFERED": "1",
}


def find_gpus() -> list[str]:
    """A line for each, which ends with its compute capability."""
    query = "--query-gpu=name,driver_version,compute_cap"
    try:
        command = ["nvidia-smi", query, "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, timeout=60).splitlines()
    except (OSError, subprocess.SubprocessError) as error:
        raise SetupError(f"there is no NVIDIA GPU here; try --rehearse ({error})") from None


class Machine:
    def __init__(self, runner: Runner, build: Path, bundle_directory: Path | None) -> None:
        self.runner = runner
        self.build = build
        self._built = False
        gpus = ["One emulated device, no driver, 8.0"] if runner.rehearsal else find_gpus()
        self.gpu_count = len(gpus)
        runner.say("\n".join([*gpus, f"{platform.platform()}, Python {platform.python_version()}"]))

        architectures = {gpu.split()[-1].replace(".", "") + "-real" for gpu in gpus}
        defaults = ENVIRONMENT | {"CUDAARCHS": ";".join(sorted(architectures))}
        if shutil.which("ninja"):
            defaults["CMAKE_GENERATOR"] = "Ninja"
        if runner.rehearsal:
            defaults["TESSERA_EMU_DEVICES"] = "1"
        os.environ.update(defaults | dict(os.environ))

        self.bundle = bundle_directory and bundle_directory.resolve()
        if self.bundle:
            bundle.use(self.bundle, build / "site")

    def make(self) -> None:
        """Builds, unless an earlier step has. After an error, what did build is still checked."""
        if self._built:
            return
        options = ["-DTESSERA_TESTS=ON", *shlex.split(os.environ.get("CMAKE_ARGS", ""))]
        configure: Command = ["cmake", "-S", PROJECT, "-B", self.build, *options]
        if not self.runner.prepare("configure", configure):
            raise SetupError("the build could not be configured")
        targets = ["gpu_check", "gpu_rehearsal"] if self.runner.rehearsal else ["gpu_check"]
        keep_going = ["-k", "0"] if self.setting("CMAKE_GENERATOR") == "Ninja" else ["-k"]
        self._built = self.runner.prepare(
            "build", ["cmake", "--build", self.build, "--target", *targets, "--", *keep_going]
        )

    def setting(self, name: str) -> str:
        """A variable of CMake's cache, or "" if there is none."""
        found = re.search(rf"^{name}:\w+=(.*)", (self.build / "CMakeCache.txt").read_text(), re.M)
        return found[1] if found else ""

    def program(self, real: str, emulated: str) -> Path:
        return self.build / (emulated if self.runner.rehearsal else real)

    def mpirun(self, ranks: int, *settings: str) -> list[str]:
        """The start of a command line. `settings` are the ranks' environment variables."""
        command = [self.setting("MPIEXEC_EXECUTABLE") or "mpirun", "-n", str(ranks), "env"]
        if ranks <= self.gpu_count:
            return [*command, *settings]
        # NCCL refuses two ranks on one card, unless it takes them for different hosts.
        own_host = ["sh", "-c", 'NCCL_HOSTID=$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
        return [*command, *settings, "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", *own_host]

    def tests(self, *selection: str) -> list[str]:
        """The names of ctest's tests."""
        command = ["ctest", "--test-dir", str(self.build), "--show-only", *selection]
        listing = subprocess.run(command, capture_output=True, text=True).stdout
        return re.findall(r"^ +Test +#\d+: (\S+)", listing, re.M)
