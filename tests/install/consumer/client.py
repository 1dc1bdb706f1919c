"""Sums two ranks' terms with nothing installed but tessera, and prints its version."""

import sys
from array import array
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import tessera
from tessera import Context, Layout, Mesh, Move

move = Move(Layout(Mesh([2]), [3], "P"), Layout(Mesh([2]), [3], "R"), "f64")


def add_up(context):
    total = array("d", [0, 0, 0])
    context.reshard([move], [array("d", [1, 2, context.rank])], [total])
    return total.tolist()


with ThreadPoolExecutor(2) as ranks:
    assert list(ranks.map(add_up, Context.threads(2))) == [[2, 4, 1], [2, 4, 1]]
assert tessera.__file__.startswith(sys.prefix)
print("module", tessera.__version__, "package", version("tessera"))
