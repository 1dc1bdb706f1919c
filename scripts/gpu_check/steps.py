"""The steps, the most telling first. Each can be the first thing that a machine runs."""

import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from gpu_check.machine import Machine
from gpu_check.runner import Command, Verdict

# The tests that each step must find, and their limits in seconds. CMake leaves tests out if it
# finds no MPI or NCCL, which must not pass. The step `rest` also runs any that are not named here.
TESTS = {
    "smoke": {"cuda_batch": 60, "cuda_blocks": 60, "cuda_events": 120},
    "nccl": {"cuda_mixed_meshes": 100, "cuda_streams": 90, "cuda_nccl": 240},
    "ipc": {"cuda_ipc": 130, "cuda_ipc_and_nccl": 130, "cuda_ipc_and_staged": 130},
    "rest": {"cuda_staged": 120, "cuda_large": 60},
}
UNNAMED_TEST_SECONDS = 120
EXAMPLES = ("matmul", "mlp", "overlap", "summa")


def run_tests(machine: Machine, limits: dict[str, int]) -> None:
    """One ctest for each test, since a test's own TIMEOUT would override `ctest --timeout`."""
    runner, known = machine.runner, machine.tests()
    for name, limit in limits.items():
        emulated = (f"emulated_{name}", name.replace("cuda_", "emulated_", 1))
        twins = [twin for twin in emulated if twin in known and twin != name]
        if name not in known:
            runner.record(name, Verdict.MISSING)
        elif runner.rehearsal and not twins:
            runner.record(name, Verdict.NEEDS_GPU)
        else:
            test = twins[0] if runner.rehearsal else name
            ctest: Command = ["ctest", "--test-dir", machine.build, "--verbose", "--no-tests=error"]
            runner.check(test, [*ctest, "-R", f"^{re.escape(test)}$"], limit, expect=r" Passed ")


def tessera(machine: Machine, arguments: str) -> Command:
    return [machine.program("tessera", "tessera-emulated"), *arguments.split()]


def smoke(machine: Machine) -> None:
    """The program on each transport, the kernels, the suite on threads, and the examples"""
    machine.make()
    move = "run --shape 2048x2048 --mesh 2x2 --from S0,P --to S1,S0 --device cuda"
    average = "run --shape 2048x2048 --mesh 4 --from P(avg) --to S0 --dtype bf16"
    batch = "run scripts/gpu_check/mixed_meshes.jsonl --batch"
    for name, ranks, arguments in [
        ("threads", 0, move),
        ("NCCL", 4, f"{move} --backend nccl --scratch 1M"),
        ("NCCL, a batch on several meshes", 4, f"{batch} --backend nccl"),
        ("NCCL's own average of bf16", 4, f"{average} --backend nccl --native-reductions"),
        ("MPI and IPC", 4, f"{move} --backend mpi --cuda-ipc --ranks-per-node 2"),
    ]:
        launcher = machine.mpirun(ranks) if ranks else []
        command = [*launcher, *tessera(machine, f"{arguments} --timeout 25")]
        machine.runner.check(f"program, {name}", command, 45, expect="verified")
    run_tests(machine, TESTS["smoke"])
    for example in EXAMPLES:
        program = machine.program(f"examples/{example}", f"tests/examples/emulated_{example}")
        for name, launcher in [("threads", []), ("NCCL", machine.mpirun(4))]:
            command = [*launcher, program, "--device", "cuda"]
            machine.runner.check(f"{example}, {name}", command, 30, expect=r"on all \d+ ranks")


def nccl(machine: Machine) -> None:
    """Batches on mixed meshes, streams, graphs and aborts, and the conformance suite over NCCL"""
    machine.make()
    run_tests(machine, TESTS["nccl"])


def install_package(machine: Machine) -> bool:
    """Builds the Python package with no index, and has later commands import it."""
    target = machine.build / "package"
    shutil.rmtree(target, ignore_errors=True)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(target), os.environ["PYTHONPATH"]])
    settings = [f"build-dir={machine.build / 'wheel'}", "cmake.define.TESSERA_CUDA=ON"]
    if machine.bundle:
        settings += [
            f"cmake.define.CMAKE_INSTALL_RPATH={machine.bundle / 'lib'}",
            f"cmake.define.nanobind_DIR={machine.build / 'site/nanobind/cmake'}",
        ]
    install = [sys.executable, "-m", "pip", "install", "--verbose", "--target", str(target), "."]
    install += ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    install += [f"--config-settings={setting}" for setting in settings]
    # Without NCCL the package would stage through the host, and most tests would still pass.
    connect = "import tessera; tessera.Context.threads(1)[0].enable_cuda(0, transport='nccl')"
    prepare = machine.runner.prepare
    if not prepare("install", install):
        return False
    return machine.runner.rehearsal or prepare("finds NCCL", [sys.executable, "-c", connect], 90)


def run_python_tests(machine: Machine, selection: str) -> None:
    """`selection` is an expression for pytest's -k."""
    runner = machine.runner
    collect = [sys.executable, "-m", "pytest", "--collect-only", "--quiet", "-k", selection]
    if not runner.prepare("collect", [*collect, "python/tests/ranks/test_cuda.py"], 90):
        return
    tests = re.findall(r"^python/\S+::.+", runner.output, re.M)

    # A launch for each test, because a rank that fails ends the others.
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun += ["-m", "pytest", "--quiet", "--capture=no", "-o", "faulthandler_timeout=60"]
    for test in tests:
        name = test.partition("::")[2]
        if runner.rehearsal:
            runner.record(name, Verdict.NEEDS_GPU)
        else:
            runner.check(name, [*torchrun, test], 90, expect="1 passed")
    # This tells a fault of the launch, or of this version of PyTorch, from one of the GPU path.
    on_host = "python/tests/ranks/test_weight_sync.py::test_new_state_dicts_and_overlap"
    runner.check("the same launch, on host tensors", [*torchrun, on_host], 90, expect="1 passed")


def python(machine: Machine) -> None:
    """The Python package, on PyTorch's CUDA tensors"""
    if install_package(machine):
        tests = ["-m", "pytest", "--quiet", "-k", "not hidden", "python/tests/test_nccl.py"]
        machine.runner.check("loads PyTorch's NCCL", [sys.executable, *tests], 90, expect="passed")
        run_python_tests(machine, "not enabled and not compile")


def dtensor(machine: Machine) -> None:
    """DTensor's own moves under enable(), and torch.compile"""
    if install_package(machine):
        run_python_tests(machine, "enabled or compile")


def timings(machine: Machine) -> None:
    """Host time and whole calls beside plain NCCL, and the kernels beside cudaMemcpyAsync"""
    machine.make()
    runner = machine.runner
    ranks = min(max(machine.gpu_count, 2), 8)
    if runner.rehearsal:
        runner.say("The stand-ins' times mean nothing.")
    elif ranks > machine.gpu_count:
        runner.say("The ranks take turns on one GPU and use sockets: only host times carry over.")

    enqueue = machine.program("bench/bench_enqueue", "tests/cuda/emulated_bench_enqueue")
    samples = ["3"] if runner.rehearsal else []
    command: Command = [*machine.mpirun(ranks), enqueue, *samples]
    runner.check("bench_enqueue", command, 100, expect="verified", show=True)

    if runner.rehearsal:
        runner.record("bench_cuda_kernels", Verdict.NEEDS_GPU)
    else:
        runner.check(
            "bench_cuda_kernels", [machine.build / "bench/bench_cuda_kernels"], 60, show=True
        )

    largest = "256K" if runner.rehearsal else "16M"
    sweep = f"--backend nccl --baseline -b 4K -e {largest} -f 8 -n 5 -w 2 -G 5 --timeout 25"
    for collective in (
        "all_reduce",
        "all_reduce --dtype bf16",
        "all_reduce --dtype bf16 --native-reductions",
        "all_gather",
        "reduce_scatter",
        "all_to_all",
    ):
        command = [*machine.mpirun(ranks), *tessera(machine, f"bench {collective} {sweep}")]
        runner.check(f"bench {collective}", command, 45, show=True)


def ipc(machine: Machine) -> None:
    """The conformance suite over IPC, alone and between nodes"""
    machine.make()
    run_tests(machine, TESTS["ipc"])


def sanitizer(machine: Machine) -> None:
    """The kernels and the program under compute-sanitizer"""
    machine.make()
    runner = machine.runner
    beside_nvcc = Path(machine.setting("CMAKE_CUDA_COMPILER")).with_name("compute-sanitizer")
    tool: Command = [shutil.which(beside_nvcc.name) or beside_nvcc, "--error-exitcode=9"]
    batch = tessera(machine, "run tests/cli/data/fused.jsonl --device cuda --batch")
    checks: dict[str, Command] = {
        "compute-sanitizer, kernels": [machine.build / "tests/kernels/cuda/test_cuda_batch"],
        "compute-sanitizer, blocks": [machine.build / "tests/kernels/cuda/test_cuda_blocks"],
        "compute-sanitizer, threads": ["--leak-check=full", *batch],
    }
    # Some sandboxes refuse the tool. Only one that finds a planted fault has really started.
    started = not runner.rehearsal and runner.prepare(
        "compute-sanitizer finds a planted fault",
        [*tool, machine.build / "tests/cuda/cuda_overrun"],
        45,
        expect="Invalid __global__ write",
        status=9,
        failure=Verdict.CANNOT_START,
    )
    for name, arguments in checks.items():
        if started:
            runner.check(name, [*tool, *arguments], 170, expect="ERROR SUMMARY: 0 errors")
        else:
            runner.record(name, Verdict.NEEDS_GPU if runner.rehearsal else Verdict.CANNOT_START)


def rest(machine: Machine) -> None:
    """Every test labelled gpu that no other step runs"""
    machine.make()
    named = {name for limits in TESTS.values() for name in limits}
    unnamed = [name for name in machine.tests("-L", "^gpu$") if name not in named]
    run_tests(machine, dict.fromkeys(unnamed, UNNAMED_TEST_SECONDS) | TESTS["rest"])


STEPS: dict[str, Callable[[Machine], None]] = {
    step.__name__: step for step in (smoke, nccl, python, dtensor, timings, ipc, sanitizer, rest)
}
