"""Follows a guide that builds a C program, and compares what is printed with what the guide shows.

Usage: test_c_guides.py BUILD_DIRECTORY TEST
"""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv.pop(1))


def follow(page, source):
    """Yields what each shell block prints, and the text that the page shows after that block."""
    text = (ROOT / "docs/guides" / page).read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as directory:
        checkout = Path(directory)
        (checkout / "include").symlink_to(ROOT / "include")
        (checkout / "build").symlink_to(BUILD)
        (checkout / source).write_text("".join(re.findall(r"^```c\n(.*?)^```", text, re.M | re.S)))
        steps = re.findall(r"^```sh\n(.*?)^```.*?^```text\n(.*?)^```", text, re.M | re.S)
        for commands, shown in steps:
            result = subprocess.run(
                ["sh", "-ec", commands], cwd=checkout, capture_output=True, text=True, timeout=120
            )
            yield result, shown


class Guides(unittest.TestCase):
    maxDiff = None

    def test_embed(self):
        [(run, shown)] = follow("embed.md", "embed.c")
        self.assertEqual((run.returncode, run.stdout), (0, shown), run.stderr)

    def test_hang(self):
        def as_if_rank_0_timed_out_first(text):
            return re.sub("rank 2 failed: .*: rank 2 timed out", "rank 0 timed out", text)

        (run, error), (trace, report) = follow("find-a-hang.md", "hang.c")
        self.assertEqual(as_if_rank_0_timed_out_first(run.stderr), error)
        self.assertEqual(as_if_rank_0_timed_out_first(trace.stdout), report)


if __name__ == "__main__":
    unittest.main()
