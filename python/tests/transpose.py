"""A small move between two ranks, and its arrays."""

import numpy as np
from tessera import Layout, Mesh, Move, Options, launch_threads

PAIR = Mesh([2])
WHOLE = np.arange(35, dtype=np.float32).reshape(5, 7)
ROWS, COLUMNS = Layout(PAIR, WHOLE.shape, "S0"), Layout(PAIR, WHOLE.shape, "S1")
MOVE = Move(ROWS, COLUMNS, name="weight")


def on_ranks(body):
    return launch_threads(2, body, Options(timeout=20))


def part(layout, rank, whole=WHOLE):
    return whole[layout.boxes(rank)[0].slices]


def blank(context, dtype=np.float32):
    return np.zeros(COLUMNS.local_shape(context.rank), dtype)


def check_transpose(context):
    target = blank(context)
    context.reshard([MOVE], [part(ROWS, context.rank)], [target])
    np.testing.assert_array_equal(target, part(COLUMNS, context.rank))
