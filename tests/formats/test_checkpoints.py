"""The samples of checkpoints, through the program. Usage: test_checkpoints.py TESSERA"""

import json
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TESSERA = sys.argv[1]
V1 = Path(__file__).parent / "v1"

# Each file has one weight of 8 by 64. These are its scheme, and the block that shares a scale.
QUANTIZED = {
    "fp8-tensor": ("fp8-tensor", 8, 64),
    "fp8-channel": ("fp8-channel", 1, 64),
    "fp8-block": ("fp8-block,block=4x32", 4, 32),
    "fp8-block-edges": ("fp8-block,block=3x24,pow2", 3, 24),
    "int8-channel": ("int8-channel", 1, 64),
    "mxfp8": ("mxfp8,pow2", 1, 32),
    "mxfp4": ("mxfp4,even", 1, 32),
    "nvfp4": ("nvfp4", 1, 16),
    "nvfp4-reciprocal": ("nvfp4,reciprocal", 1, 16),
    "int4": ("int4,group=32", 1, 32),
    "gptq": ("gptq,group=32", 1, 32),
    "awq": ("awq,group=32", 1, 32),
}


def weight(block_rows, block_columns):
    """Every scheme holds these numbers exactly."""
    return [
        (0, 1, -2, 3, -4, 6, -1)[(row + column) % 7]
        * 2 ** ((row // block_rows + 2 * (column // block_columns) + 1) % 3)
        for row in range(8)
        for column in range(64)
    ]


def checkpoint(*words, check=True):
    command = [TESSERA, "checkpoint", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=check)


def listing(path):
    return [json.loads(line) for line in checkpoint("show", path, "--json").stdout.splitlines()]


class Checkpoints(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.here = Path(directory.name)

    def contents(self, path):
        """The tensors and the metadata that a conversion to f32 finds. It checks the checksums."""
        checkpoint("convert", path, self.here, "--dtype", "f32")
        tensors, metadata = {}, {}
        for file in self.here.glob("*tensors"):
            data = file.read_bytes()
            start = 8 + int.from_bytes(data[:8], "little")
            header = json.loads(data[8:start])
            metadata |= header.pop("__metadata__")
            for name, entry in header.items():
                begin, end = entry["data_offsets"]
                elements = struct.iter_unpack(
                    {"F32": "<f", "U8": "B"}[entry["dtype"]], data[start + begin : start + end]
                )
                tensors[name] = entry["shape"], [number for (number,) in elements]
        return tensors, metadata

    def test_shards_ties_extra_tensors_and_values(self):
        tensors, metadata = self.contents(V1 / "checkpoint")
        counted = [2, 3], [1, 2, 3, 4, 5, 6]
        moment = [2, 3], [-1, 0.5, 0, 7, 8, 9]
        self.assertEqual(tensors, {"embed": counted, "mask": counted, "moment": moment})
        self.assertEqual((metadata["head"], metadata["tessera.values"]), ("embed", '{"step": 3}'))

    def test_each_scheme(self):
        self.assertEqual({path.stem for path in (V1 / "quantized").iterdir()}, QUANTIZED.keys())
        for name, (scheme, *block) in QUANTIZED.items():
            with self.subTest(name):
                path = V1 / "quantized" / f"{name}.safetensors"
                found = [(row["weight"], row["scheme"]) for row in listing(path) if "weight" in row]
                self.assertEqual(found, [("fc.weight", scheme)])
                self.assertEqual(self.contents(path)[0], {"fc.weight": ([8, 64], weight(*block))})

    def test_result_lines(self):
        now = listing(V1 / "checkpoint") + listing(V1 / "quantized/nvfp4.safetensors")
        then = (V1 / "results/checkpoint.jsonl").read_text().splitlines()
        for line, row in zip(then, now, strict=True):
            self.assertLessEqual(json.loads(line).items(), row.items())

    def test_a_newer_version_is_refused_before_its_tensors(self):
        data = (V1 / "quantized/mxfp4.safetensors").read_bytes()
        newer = self.here / "model.safetensors"
        newer.write_bytes(data.replace(b'version":"1"', b'version":"2"').replace(b'"U8"', b'"U2"'))
        for flags in [], ["--no-verify"]:
            done = checkpoint("convert", newer, self.here / "out", *flags, check=False)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn("model.safetensors: this library reads version 1, not 2", done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
