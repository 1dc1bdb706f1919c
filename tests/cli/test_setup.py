"""The scripts install only what is missing. apt, flock and sudo only print their words."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

COMMON = Path(__file__).parents[2] / "scripts" / "common.sh"


def require(packages, stand_ins):
    with tempfile.TemporaryDirectory() as directory:
        for tool in ("dirname", "env", "getconf"):
            (Path(directory) / tool).symlink_to(shutil.which(tool))
        for tool in stand_ins:
            (Path(directory) / tool).write_text(f'#!/bin/sh\necho {tool} "$@"\n')
            (Path(directory) / tool).chmod(0o755)
        command = [shutil.which("bash"), "-c", f'. "{COMMON}"; require {packages}']
        return subprocess.run(command, env={"PATH": directory}, capture_output=True, text=True)


class Setup(unittest.TestCase):
    def test_nothing_missing(self):
        done = require("cmake ninja-build", ["cmake", "ninja", "apt-get"])
        self.assertEqual((done.returncode, done.stdout), (0, ""))

    def test_missing_package_is_installed_after_an_update(self):
        done = require("cmake ninja-build", ["cmake", "apt-get", "flock", "sudo"])
        sudo = "sudo " if os.geteuid() else ""
        self.assertRegex(
            done.stdout,
            rf"\n{sudo}flock .* apt-get update -qq\n"
            rf"{sudo}flock .* apt-get install \S+ \S+ ninja-build\n",
        )

    def test_without_apt_the_packages_are_named(self):
        done = require("cmake libjansson-dev", [])
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "no apt here.*: cmake libjansson-dev\n")


if __name__ == "__main__":
    unittest.main()
