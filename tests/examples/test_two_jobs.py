"""Usage: test_two_jobs.py OMPI_SERVER MPIRUN PROGRAM. The two jobs meet on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

OMPI_SERVER, MPIRUN, PROGRAM = sys.argv[1:]
SECONDS = 60
os.environ.update(
    OMPI_MCA_oob_tcp_if_include="lo",
    OMPI_MCA_btl_tcp_if_include="lo",
    OMPI_MCA_pml="ob1",
    OMPI_MCA_btl="self,tcp",
    OMPI_MCA_odls_base_sigkill_timeout="0",
)


def start(stack, *command):
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def run_both(servers, *arguments):
    """Returns the output and the exit status of the trainer and of the server."""
    with ExitStack() as stack:
        uri = Path(stack.enter_context(TemporaryDirectory())) / "uri"
        meeting = start(stack, OMPI_SERVER, "--no-daemonize", "--report-uri", uri)
        while not (uri.exists() and uri.read_text()):
            assert meeting.poll() is None, meeting.stdout.read()
            time.sleep(0.01)
        launch = [MPIRUN, "--ompi-server", f"file:{uri}", "-n"]
        trainer = start(stack, *launch, "2", PROGRAM, "trainer")
        port = trainer.stdout.readline().strip()
        server = start(stack, *launch, str(servers), PROGRAM, "server", port, *arguments)
        return [(job.communicate(timeout=SECONDS)[0], job.returncode) for job in (trainer, server)]


def layout(shape=(1024, 256), rank=2):
    members = {"mesh": [1], "ranks": [rank], "placements": ["R"]}
    return json.dumps({"shape": shape, "layout": members})


def check_sync():
    for output, status in run_both(4, "2"):
        assert status == 0 and output.count("has verified its shards") == 3, output


def check_refusal(text, reason):
    for output, status in run_both(1, "1", text):
        assert status != 0 and "verified" not in output, output
        assert f'error: the server\'s layout of "up": {reason}' in output, output


REFUSALS = {
    layout(shape=(1 << 40, 256)): "the shape is not the model's",
    layout(rank=0): "rank 0 is not one of that job's",
    layout() + " " * (16 << 10): "it is longer than 16384 bytes",
}

check_sync()
for case in REFUSALS.items():
    check_refusal(*case)
