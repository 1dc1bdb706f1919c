"""Runs the manual's commands, compares their output with what it shows, and follows its links."""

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


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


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

    def test_planner(self):
        self.replay("planner.md")

    def test_choosing_layouts(self):
        self.replay("guides/choose-layouts.md")

    def test_einsum(self):
        self.replay("einsum.md")
        (chain,) = blocks("einsum.md", "json")
        operators = json.loads(tessera("infer", "-", "--json", stdin=chain).stdout)["operators"]
        self.assertEqual([operators[i]["inputs"][1] for i in (0, 2)], [["S1"], ["S0"]])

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

    def test_flags_exist(self):
        verbs = ["", "layout", "plan", "run", "infer", "trace", "bench", "bench check", "tune"]
        verbs += ["checkpoint show", "checkpoint convert"]
        helps = "".join(tessera(*verb.split(), "--help").stdout for verb in verbs)
        named = set(re.findall(r"--\w[-\w]*", prose(DOCS / "program.md")))
        self.assertIn("--json", named)
        self.assertEqual(named - set(re.findall(r"--\w[-\w]*", helps)), set())

    def test_links(self):
        links = [
            (page, link)
            for page in [DOCS.parent / "README.md", *DOCS.rglob("*.md")]
            for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
        ]
        self.assertTrue(links)
        for page, link in links:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            with self.subTest(page=page.name, link=link):
                self.assertTrue(target.exists())
                self.assertTrue(not anchor or anchor in anchors(target), "no such heading")


if __name__ == "__main__":
    unittest.main()
