"""`tessera checkpoint`, against a reader and a writer made here from the manual."""

import ctypes
import json
import math
import os
import pty
import random
import resource
import shutil
import struct
import tempfile
import unittest
from pathlib import Path

from program import results, tessera

SAMPLE = Path(__file__).parents[1] / "formats" / "v1" / "checkpoint"
SIZES = {"F32": 4, "BF16": 2, "I64": 8, "U8": 1}
MLP = "model.layers.0.mlp."

xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
xxh3.argtypes, xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64), ctypes.c_uint64


def checksum(shape, data):
    row, length = len(data), 1
    for length in shape:  # noqa: B007
        row //= length or 1
        if row <= 16384:
            break
    total = 0
    for line in range(0, len(data), row * length or 1):
        for at in range(line, line + row * length, 16384 // row * row):
            block = data[at : min(at + 16384 // row * row, line + row * length)]
            total += xxh3(block, len(block), at)
    return f"{total % 2**64:016x}"


def write(path, tensors):
    header, end = {}, 0
    for name, (dtype, shape, _) in tensors.items():
        begin, end = end, end + SIZES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(t[2] for t in tensors.values()))
    os.truncate(path, 8 + len(text) + end)


def read(folder):
    """The model's tensors, with every checksum worked out again."""
    tensors = {}
    for path in folder.glob("*.safetensors"):
        content = path.read_bytes()
        start = 8 + struct.unpack_from("<Q", content)[0]
        header = json.loads(content[8:start])
        metadata = header.pop("__metadata__")
        blank = content[8:start].replace(metadata["tessera.header"].encode(), b"0" * 16, 1)
        assert f"{xxh3(blank, len(blank), 0):016x}" == metadata["tessera.header"]
        for name, entry in header.items():
            begin, end = (start + offset for offset in entry["data_offsets"])
            assert begin % SIZES[entry["dtype"]] == 0
            tensors[name] = entry["dtype"], entry["shape"], content[begin:end]
        assert "".join(checksum(*tensors[n][1:]) for n in header) == metadata["tessera.checksums"]
    return tensors


def noise(dtype, *shape):
    return dtype, list(shape), random.randbytes(SIZES[dtype] * math.prod(shape))


class Checkpoint(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.old, self.new = Path(directory.name, "old"), Path(directory.name, "new")
        self.tensors = {
            'odd "\u00e9"\x1b[2J': noise("U8", 3),
            f"{MLP}gate_proj.weight": noise("BF16", 300, 70),
            f"{MLP}up_proj.weight": noise("BF16", 300, 70),
            "wide": noise("F32", 3, 2, 5000),
            "step": noise("I64"),
            "empty": noise("F32", 4, 0),
        }
        write(self.old / "model.safetensors", self.tensors)

    def run_well(self, *words, **more):
        done = tessera("checkpoint", *words, **more)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def test_show(self):
        text = self.run_well("show", self.old).stdout
        self.assertRegex(text, r"\n  wide +f32 +3x2x5000 +117.19 KiB\n")
        self.assertIn("6 tensors, 199.23 KiB in 1 file; no checksums", text)
        self.assertIn('odd "\u00e9"\\x1b[2J ', text)
        lines = results(self.run_well("show", self.old, "--json"))
        shapes = {name: shape for name, (_, shape, _) in self.tensors.items()}
        self.assertEqual({line["name"]: line["shape"] for line in lines}, shapes)

    def test_convert_writes_the_documented_format(self):
        (self.old / "config.json").write_text("{}")
        (self.old / "modeling.py").write_text("")
        (self.old / "pytorch_model.bin").write_text("stale")
        self.run_well("convert", self.old, self.new, "--max-file-size", "100K", "--scratch", "64K")
        self.assertEqual(read(self.new), self.tensors)
        index = json.loads((self.new / "model.safetensors.index.json").read_text())
        self.assertEqual(index["weight_map"].keys(), self.tensors.keys())
        shards = [f"model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)]
        wanted = ["config.json", *shards, "model.safetensors.index.json", "modeling.py"]
        self.assertEqual(sorted(os.listdir(self.new)), wanted)

    def test_convert_maps_there_and_back(self):
        self.run_well("convert", self.old, self.new, "--mapping", "vllm", "--scratch", "64K")
        halves = (self.tensors[f"{MLP}{half}_proj.weight"][2] for half in ("gate", "up"))
        fused = read(self.new)[f"{MLP}gate_up_proj.weight"]
        self.assertEqual(fused, ("BF16", [600, 70], b"".join(halves)))
        self.run_well("convert", self.new, self.new, "--mapping", "vllm", "--inverse")
        self.assertEqual(read(self.new), self.tensors)

    def test_a_config_may_have_pythons_infinities(self):
        write(self.old / "model.safetensors", {"lm_head.weight": noise("U8", 3, 1)})
        config = {'"NaN': [-math.inf, math.inf, math.nan], "vocab_multiple": 5}
        (self.old / "config.json").write_text(json.dumps(config))
        words = "convert", self.old, self.new, "--mapping", "vllm"
        self.run_well(*words)
        self.assertEqual(read(self.new)["lm_head.weight"][1], [5, 1])
        (self.old / "config.json").write_text(json.dumps({"vocab_multiple": math.inf}))
        self.assertIn("vocab_multiple: expected", tessera("checkpoint", *words).stderr)

    def test_convert_casts_only_floats(self):
        values = struct.pack("<2f", 1.5, -2)
        write(self.old / "model.safetensors", {"f": ("F32", [2], values), "i": ("I64", [], values)})
        self.run_well("convert", self.old, self.new, "--dtype", "bfloat16")
        wanted = {"f": ("BF16", [2], values[2:4] + values[6:]), "i": ("I64", [], values)}
        self.assertEqual(read(self.new), wanted)

    def test_verify(self):
        self.assertIn("6 had no checksum", self.run_well("verify", self.old).stdout)
        self.run_well("convert", self.old, self.new)
        self.assertIn("verified 6 tensors", self.run_well("verify", self.new).stdout)
        file = self.new / "model.safetensors"
        content = bytearray(file.read_bytes())
        content[-100000] ^= 1
        file.write_bytes(content)
        done = tessera("checkpoint", "verify", self.new)
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertIn('model.safetensors: tensor "wide"', done.stderr)
        self.assertEqual(tessera("checkpoint", "convert", self.new, self.old).returncode, 2)
        self.run_well("convert", self.new, self.new, "--no-verify")
        self.run_well("verify", self.new)

    def test_version_1_is_read_and_still_written(self):
        lines = {line["name"]: line for line in results(self.run_well("show", SAMPLE, "--json"))}
        self.assertEqual(lines["head"]["tied_to"], "embed")
        self.assertTrue(lines["moment"]["extra"] and lines["moment"]["checksum"])
        self.assertIn("of extra text", self.run_well("show", SAMPLE).stdout)
        self.run_well("convert", SAMPLE, self.new, "--max-file-size", "24")
        before, after = ({p.name: p.read_bytes() for p in f.iterdir()} for f in (SAMPLE, self.new))
        self.assertEqual(after, before)

    def test_a_part_does_not_replace_the_whole(self):
        shutil.copytree(SAMPLE, self.new)
        index = self.new / "model.safetensors.index.json"
        shard = self.new / "model-00001-of-00002.safetensors"
        for part, lost in (shard, "model-00002"), (index, "extra-00001"):
            done = tessera("checkpoint", "convert", part, self.new / ".")
            self.assertEqual(done.returncode, 2)
            self.assertIn(f"would lose {lost}", done.stderr)
        self.assertEqual(sorted(os.listdir(self.new)), sorted(os.listdir(SAMPLE)))
        next(self.new.glob("extra-*")).unlink()
        self.run_well("convert", index, self.new)
        self.run_well("verify", self.new)

    def test_a_header_may_start_with_spaces(self):
        text = b' \n{"a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
        (self.old / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + b"x")
        self.run_well("convert", self.old, self.new)
        self.assertEqual(read(self.new), {"a": ("U8", [1], b"x")})

    def test_progress_and_memory_on_a_large_tensor(self):
        write(self.old / "model.safetensors", {"w": ("F32", [8192, 8192], b"")})  # Sparse.
        for words in ["verify"], ["convert", self.new, "--dtype", "f8e4m3", "--scratch", "8M"]:
            reader, terminal = pty.openpty()
            self.run_well(words[0], self.old, *words[1:], stderr=terminal)
            os.close(terminal)
            self.assertRegex(os.read(reader, 65536), rb"(?s)ing \[#* +\] +\d+% of .*\r\x1b\[K$")
            os.close(reader)
        self.assertEqual(self.run_well("verify", self.old).stderr, "")
        self.assertLess(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, 128 << 10)

    def test_misuse(self):
        shutil.copy(self.old / "model.safetensors", self.new)
        for words, message in [
            ([], "say show, verify or convert"),
            (["show"], "name a checkpoint"),
            (["verify", self.old / "absent"], "No such file"),
            (["convert", self.old], "then the folder"),
            (["convert", self.old, self.new], "Not a directory"),
            (["convert", self.old, self.old, self.old], "give only two"),
            (["convert", self.old, self.old, "--inverse"], "needs --mapping"),
            (["convert", self.old, self.old, "--dtype", "i8"], "not as i8"),
            (["convert", self.old, self.old, "--scratch", "1K"], "at least 65536"),
        ]:
            done = tessera("checkpoint", *words)
            self.assertEqual((done.returncode, done.stdout), (2, ""), words)
            self.assertIn(message, done.stderr)


if __name__ == "__main__":
    unittest.main()
