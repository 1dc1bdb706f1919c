"""Runs PyTorch's own analyser on Tessera's pickles. Usage: test_torch.py WRITE_SCENARIOS TESSERA

TESSERA_TORCH_PYTHON names an interpreter that has torch, if this one does not.
"""

import importlib.util
import logging
import os
import subprocess
import sys
import tempfile

SKIPPED = 77

EXPECTED = {
    "other_plan": ["sequence number: 10 has errors", "Culprit rank 2", "SIZE_OR_SYNTAX_MISMATCH"],
    "other_size": ["Culprit rank 1", "SIZE_OR_SYNTAX_MISMATCH"],
    "other_collective": ["Culprit rank 3", "COLLECTIVE_TYPE_MISMATCH"],
    "other_dtype_without_majority": ["COLLECTIVE_DTYPE_MISMATCH"],
    "skipped_collective": ["Not all ranks joining", "missing ranks: {2}"],
    "skipped_exchange": ["Not all ranks joining", "missing ranks: {0}"],
    "unreceived_send": ["0_to_3", "missing ranks: {3}"],
    "bystander_without_dump": ["missed FR dumps from ranks ({1, 2})"],
}

# Real runs that must raise no alarm: uneven collectives, a cast, and a lopsided exchange.
HEALTHY = {
    "gather": "--shape 7x5 --mesh 2x2 --from S0,S1 --to S0,R --to-dtype bf16",
    "scatter": "--shape 7x5 --mesh 4 --from P --to S0",
    "reduce": "--shape 7x5 --mesh 2x2 --from S0,P --to S0,R",
    "transpose": "--shape 7x5 --mesh 3 --from S0 --to S1",
    "exchange": "--shape 7x5 --mesh 2 --from S0 --to S1 --to-mesh 3 --to-ranks 3,1,2",
}


class Collector(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(record.getMessage())


def analyse(directory):
    """What torchfrtrace does, with rank 0 first: it trusts the first file that it lists."""
    from torch.distributed.flight_recorder.components import builder, config_manager, loader

    collector = Collector()
    builder.logger.logger.handlers = [collector]
    arguments = config_manager.JobConfig().parse_args([directory, "--allow-incomplete-ranks"])
    dumps, version = loader.read_dir(arguments)
    builder.build_db(dict(sorted(dumps.items())), arguments, version)
    return "\n".join(collector.lines)


def main():
    if python := os.environ.pop("TESSERA_TORCH_PYTHON", None):
        return subprocess.run([python, *sys.argv], check=False).returncode
    if not importlib.util.find_spec("torch") or not importlib.util.find_spec(
        "torch.distributed.flight_recorder"
    ):
        print("skipped: needs PyTorch 2.10 or later; set TESSERA_TORCH_PYTHON")
        return SKIPPED
    with tempfile.TemporaryDirectory() as root:
        subprocess.run([sys.argv[1], root], check=True)
        for name, flags in HEALTHY.items():
            command = [sys.argv[2], "run", *flags.split(), "--trace", f"{root}/{name}"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        reports = {name: analyse(f"{root}/{name}/torch") for name in os.listdir(root)}
    for name in ["healthy", "with_roots", *HEALTHY]:
        assert reports[name] == "", f"{name}: {reports[name]}"
    for name, fragments in EXPECTED.items():
        for fragment in fragments:
            assert fragment in reports[name], f"{name}: no {fragment!r} in:\n{reports[name]}"
    print(f"the analyser loaded {len(reports)} jobs and diagnosed {len(EXPECTED)} as expected")
    return 0


if __name__ == "__main__":
    sys.exit(main())
