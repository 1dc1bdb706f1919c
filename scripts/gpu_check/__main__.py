"""Builds Tessera and tests and times it on a real GPU. See "Testing" in docs/gpu.md."""

import argparse
import os
import re
import signal
import sys
from pathlib import Path

from gpu_check import PROJECT, SetupError, bundle
from gpu_check.machine import Machine
from gpu_check.runner import Runner
from gpu_check.steps import STEPS


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help="the default is all")
    add("--list", action="store_true", help="list the steps, the most telling first")
    add("--bundle", type=Path, metavar="DIR", help="gather what an offline machine may lack")
    add("--use-bundle", type=Path, metavar="DIR", help="build with what --bundle gathered")
    add("--logs", type=Path, metavar="DIR", help="the default is logs/ in the build directory")
    add("--build", type=Path, metavar="DIR", help="the default is $BUILD_DIR, or build-gpu/")
    add("--only", type=re.compile, metavar="REGEX", help="run only the checks whose names match")
    add("--step-limit", type=float, default=480, metavar="SECONDS", help="the default is 480")
    add("--check-limit", type=float, metavar="SECONDS", help="in place of each check's own")
    add("--rehearse", action="store_true", help="use the stand-ins for CUDA and NCCL")
    arguments = parser.parse_intermixed_args()
    # Other names, each for the steps that hold its checks.
    aliases = {"tests": ["smoke", "nccl", "ipc", "rest"], "program": ["smoke"]}
    steps = [step for name in arguments.steps or STEPS for step in aliases.get(name, [name])]
    arguments.steps = list(dict.fromkeys(steps))
    for step in arguments.steps:
        if step not in STEPS:
            parser.error(f"there is no step named {step}; there are: {' '.join(STEPS)}")
    return arguments


def check(arguments: argparse.Namespace) -> bool:
    build = (arguments.build or PROJECT / os.environ.get("BUILD_DIR", "build-gpu")).resolve()
    runner = Runner(
        (arguments.logs or build / "logs").resolve(),
        step_limit=arguments.step_limit,
        check_limit=arguments.check_limit,
        only=arguments.only,
        rehearsal=arguments.rehearse,
    )
    runner.begin(arguments.steps)
    try:
        machine = Machine(runner, build, arguments.use_bundle)
        for name in arguments.steps:
            with runner.step(name):
                STEPS[name](machine)
    except (SetupError, OSError) as error:
        runner.stop(str(error))
    except KeyboardInterrupt:
        runner.stop("interrupted")
    return runner.end()


def main() -> int:
    arguments = read_arguments()
    if arguments.list:
        for name, step in STEPS.items():
            print(f"{name:10} {step.__doc__}")
        return 0
    if arguments.bundle:
        try:
            print(f"{arguments.bundle}: {bundle.gather(arguments.bundle) / 2**20:.1f} MiB")
        except (SetupError, OSError) as error:
            sys.exit(f"gpu-check: {error}")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return 0 if check(arguments) else 1


sys.exit(main())
