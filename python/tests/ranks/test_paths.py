"""No fall-back to a slower path is silent."""

import resource
import warnings

import pytest
import tessera
import tessera.torch
import torch
from tensors import WHOLE
from tessera.torch import redistribute


@pytest.fixture(autouse=True)
def no_warning_given(monkeypatch):
    monkeypatch.setattr("tessera.torch._paths._given", set())


def test_chosen_paths_give_no_warning(rank):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        context = tessera.torch.init(tessera.Options(ranks_per_node=2))
    paths = [context.path(rank ^ other) for other in range(3)]
    assert [path.name for path in paths] == ["local", "shared_memory", "transport"]
    assert not any(path.fallback for path in paths)
    with pytest.raises(tessera.InvalidError, match="not cpu or cuda"):
        context.path(0, "tpu")


def test_losing_shared_memory_warns_once(rows, rank):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(RuntimeWarning, match="rank 2 cannot make .* `ulimit -f`") as given:
        if rank == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            tessera.torch.init()
            tessera.torch.init()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(given) == 1
    assert torch.equal(redistribute(rows).to_local(), WHOLE)


class WithoutNccl(tessera.Context):
    """Answers as the CUDA library does when it is built without NCCL."""

    def enable_cuda(self, device, *, transport):
        if transport == "nccl":
            raise tessera.UnsupportedError("this needs NCCL, and Tessera was built without it")
        self.transport = transport

    def path(self, rank, device):
        fallback = self.transport == "auto"
        return tessera.Path(name="staged", fallback=fallback, reason="built without NCCL")


def test_cuda_without_nccl_warns_once_or_is_refused(monkeypatch):
    monkeypatch.setattr("tessera.Context", WithoutNccl)
    monkeypatch.setattr("torch.cuda.current_device", lambda: 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tessera.torch.init(device_type="cuda", cuda_transport="staged")
    with pytest.warns(RuntimeWarning, match="Gloo: built without NCCL.*nvidia-nccl") as given:
        tessera.torch.init(device_type="cuda")
        tessera.torch.init(device_type="cuda")
    assert len(given) == 1
    with pytest.raises(tessera.UnsupportedError, match="needs NCCL"):
        tessera.torch.init(device_type="cuda", cuda_transport="nccl")
    with pytest.raises(tessera.InvalidError, match="'gloo', not auto, nccl or staged"):
        tessera.torch.init(device_type="cuda", cuda_transport="gloo")
