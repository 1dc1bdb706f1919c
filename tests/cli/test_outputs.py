"""Outputs that cannot be written, and files that are there already."""

import json
import os
import resource
import signal
import tempfile
import unittest
from pathlib import Path

from program import move, tessera

MOVE = "--shape 8x8 --mesh 2 --from S0 --to S1".split()
SWEEP = "bench broadcast -e 1K -n 1 -w 0 -G 1".split()


class Outputs(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.here = Path(directory.name)
        self.file = self.here / "file"

    def test_unwritable_path_is_refused_before_any_work(self):
        for words in ["plan", *MOVE, "--export"], [*SWEEP, "-o"], ["tune", "-o"]:
            for path in self.here, self.here / "absent/file":
                done = tessera(*words, path)
                self.assertEqual((done.returncode, done.stdout), (2, ""))
                self.assertIn(f"cannot write {path}", done.stderr)

    def test_lost_results_are_trouble(self):
        with open("/dev/full", "w") as full:
            self.assertEqual(tessera("run", *MOVE, stdout=full).returncode, 2)
        self.assertEqual(tessera(*SWEEP, "-o", "/dev/full").returncode, 2)
        self.assertEqual(tessera("run", *MOVE, "--trace", "/dev/null/dumps").returncode, 2)

    def test_table_does_not_go_to_the_file_if_standard_output_is_closed(self):
        done = tessera(*SWEEP, "-o", self.file, preexec_fn=lambda: os.close(1))
        self.assertEqual(done.returncode, 2)
        self.assertFalse(self.file.exists())

    def test_export_is_whole_or_leaves_the_old_file(self):
        def fill_the_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

        self.file.write_text("old")
        self.file.chmod(0o600)
        export = ["plan", *MOVE, "--export", self.file]
        self.assertEqual(tessera(*export, preexec_fn=fill_the_disk).returncode, 2)
        self.assertEqual(tessera(*export, "--to", "S5").returncode, 1)
        self.assertEqual([path.read_text() for path in self.here.iterdir()], ["old"])
        self.assertEqual(tessera(*export).returncode, 0)
        self.assertEqual(json.loads(self.file.read_text())["collectives"], ["all_to_all"])
        self.assertEqual(self.file.stat().st_mode & 0o777, 0o600)

    def test_export_spares_the_case_file(self):
        text = json.dumps(move("given", [2], "S0", "R", input=[[1], [2]]))
        self.file.write_text(text)
        self.assertEqual(tessera("plan", self.file, "--export", self.file).returncode, 2)
        self.assertEqual(self.file.read_text(), text)

    def test_rows_are_appended_on_a_line_of_their_own(self):
        self.file.write_text('{"name": "earlier"}')
        tessera(*SWEEP, "-o", self.file)
        names = [json.loads(line)["name"] for line in self.file.read_text().splitlines()]
        self.assertEqual(names, ["earlier", "broadcast"])


if __name__ == "__main__":
    unittest.main()
