"""Usage: test_weight_sync.py [LAUNCHER...] PROGRAM"""

import json
import math
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

COMMAND = sys.argv[1:]
UNDER_MPI = len(COMMAND) > 1
SIZES = {"F32": 4, "BF16": 2, "I64": 8, "U8": 1}
MODEL = {
    "wte.weight": ("F32", [101, 320]),
    "wpe.weight": ("F32", [3, 320]),
    "h.0.attn.bias": ("U8", [1, 1, 5, 5]),
    "h.0.attn.c_attn.weight": ("BF16", [320, 960]),
    "h.0.attn.c_attn.bias": ("F32", [960]),
    "h.0.attn.c_proj.weight": ("BF16", [320, 320]),
    "h.0.mlp.c_fc.weight": ("F32", [320, 50]),
    "step": ("I64", []),
    "unused": ("F32", [0, 4]),
}


def pack(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def model_file():
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape) in MODEL.items():
        begin, end = end, end + SIZES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    return pack(header, random.Random(1).randbytes(end))


def weight_sync(content):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.safetensors"
        if content is not None:
            path.write_bytes(content)
        return subprocess.run([*COMMAND, path], capture_output=True, text=True, timeout=120)


class WeightSync(unittest.TestCase):
    def test_model_arrives_at_the_floor(self):
        done = weight_sync(model_file())
        self.assertEqual(done.returncode, 0, done.stderr)
        trainers, servers = (5, 3) if UNDER_MPI else (8, 4)
        self.assertIn(f"FSDP on {trainers} ranks to tensor-parallel on {servers}", done.stdout)
        self.assertRegex(done.stdout, r"receives (\d+) bytes; the floor is \1\.")
        self.assertIn(f"every shard of all {len(MODEL)} tensors equals the file", done.stdout)

    @unittest.skipIf(UNDER_MPI, "the file is refused before MPI starts")
    def test_damaged_file_is_refused(self):
        for content, message in [
            (None, "No such file"),
            (model_file()[:-100], "the file is cut short"),
        ]:
            with self.subTest(message):
                done = weight_sync(content)
                self.assertEqual((done.returncode, done.stdout), (1, ""))
                self.assertIn("model.safetensors: ", done.stderr)
                self.assertIn(message, done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
