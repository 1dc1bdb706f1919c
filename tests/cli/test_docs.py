"""Runs the commands in the program's manual, and compares what they print with what it shows."""

import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from program import tessera

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def commands(page):
    """Each command of the page's console blocks, with its output."""
    for block in blocks(page, "console"):
        yield from re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.M)


class Manual(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.here = Path(directory.name)

    def shell(self, command):
        path = f"{Path(os.environ['TESSERA']).parent}:{os.environ['PATH']}"
        return subprocess.run(
            f"exec 2>&1; {command}",
            shell=True,
            cwd=self.here,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            text=True,
            timeout=120,
        ).stdout

    def replay(self, page):
        """`cat` of a file that is not there yet makes it."""
        shown = list(commands(page))
        self.assertTrue(shown)
        for command, output in shown:
            file = self.here / command.removeprefix("cat ")
            if command.startswith("cat ") and not file.exists():
                file.write_text(output)
            self.assertEqual(self.shell(command).rstrip(), output.rstrip(), command)

    def test_program(self):
        self.replay("program.md")

    def test_debugging(self):
        subprocess.run([os.environ["WRITE_SCENARIOS"], self.here], check=True)
        (self.here / "chain_to_killed_rank").rename(self.here / "dumps")
        self.replay("debugging.md")

    def test_files(self):
        self.replay("files.md")
        case, layout, plan = (text for text in blocks("files.md", "json") if '"shape"' in text)
        for text in case, layout:
            self.assertEqual(tessera("layout", "-", stdin=text).returncode, 0)
        tessera("plan", "-", "--export", self.here / "plan", stdin=plan)
        self.assertEqual(json.loads((self.here / "plan").read_text()), json.loads(plan))

    def test_every_flag_is_described(self):
        page = (DOCS / "program.md").read_text()
        verbs = ["layout", "plan", "run", "infer", "trace", "bench", "bench check", "tune"]
        for verb in *verbs, "checkpoint show", "checkpoint convert":
            for flag in re.findall(r"^  (-[-\w]+)", tessera(*verb.split(), "--help").stdout, re.M):
                self.assertTrue(re.search(f"`{flag}[ `]", page), f"{verb} {flag}")


if __name__ == "__main__":
    unittest.main()
