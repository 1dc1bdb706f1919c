"""Shard boxes against JAX's."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tessera
from jax.sharding import NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 12)


def sharding_of(mesh, spec):
    devices = np.array([jax.devices("cpu")[rank] for rank in mesh.ranks]).reshape(mesh.shape)
    return NamedSharding(jax.sharding.Mesh(devices, mesh.names), PartitionSpec(*spec))


def test_random_partition_specs():
    rng = random.Random(1)
    for _ in range(500):
        sizes = rng.choice([(4,), (7,), (2, 3), (4, 2), (1, 5), (2, 2, 3), (3, 1, 2, 2)])
        mesh = tessera.Mesh(sizes, rng.sample(range(12), int(np.prod(sizes))))
        shape = [rng.randint(1, 3) for _ in range(rng.randint(1, 4))]
        axes = [[] for _ in shape]
        for axis in rng.sample(range(len(sizes)), rng.randint(0, len(sizes))):
            dim = rng.randrange(len(shape))
            axes[dim].append(mesh.names[axis])
            shape[dim] *= sizes[axis]
        sharding = sharding_of(mesh, [tuple(names) or None for names in axes])
        layout = tessera.Layout.from_partition_spec(mesh, shape, sharding.spec)
        for device, index in sharding.devices_indices_map(tuple(shape)).items():
            expected = tuple(slice(*s.indices(n)[:2]) for s, n in zip(index, shape, strict=True))
            assert [box.slices for box in layout.boxes(device.id)] == [expected], layout


def test_jax_refuses_the_uneven_shapes_that_tessera_splits():
    mesh = tessera.Mesh([4])
    with pytest.raises(ValueError, match="divi"):
        jax.device_put(np.zeros(10), sharding_of(mesh, ["d0"]))
    layout = tessera.Layout.from_partition_spec(mesh, [10], ["d0"])
    assert [layout.local_shape(rank) for rank in range(4)] == [(3,), (3,), (3,), (1,)]


def test_a_bf16_jax_array_is_a_source():
    layout = tessera.Layout(tessera.Mesh([1]), [4])
    source, target = jnp.array([1.5, -2, 0.25, 512], jnp.bfloat16), np.zeros(4, np.float32)
    move = tessera.Move(layout, layout, "bf16", "f32")
    tessera.Context.threads(1)[0].reshard([move], [source], [target])
    assert target.tolist() == [1.5, -2, 0.25, 512]


def test_a_jax_array_is_not_a_target():
    layout, context = tessera.Layout(tessera.Mesh([1]), [4]), tessera.Context.threads(1)[0]
    with pytest.raises(tessera.InvalidError, match="cannot be written"):
        context.reshard([tessera.Move(layout, layout)], [jnp.ones(4)], [jnp.zeros(4)])
