"""The rules for operators that index a vocabulary, which may be cut."""

import torch
import torch.nn.functional as F

from tessera.torch._calls import Call, Local, Symbol

NO_REDUCTION, MEAN = 0, 1  # As PyTorch numbers the reductions of a loss.


def local_positions(local: Local, dim: int, positions: torch.Tensor) -> torch.Tensor:
    """Where this rank's second operand has global positions of a dimension; -1 if it has not."""
    table, held = torch.full([local.layouts[1].shape[dim]], -1, device=local.device), 0
    for begin, end in local.ranges(1, dim):
        table[begin:end] = torch.arange(held, held + end - begin, device=local.device)
        held += end - begin
    return table.index_select(0, positions.flatten()).view(positions.shape)


def embedding(call: Call) -> Symbol | None:
    if call["scale_grad_by_freq"] or call["sparse"]:
        return None
    padding = call["padding_idx"]

    def look_up(local: Local, tokens: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
        rows = local_positions(local, 0, tokens)
        if not len(table):
            return table.new_zeros(local.shape)
        found = F.embedding(rows.clamp(min=0), table).masked_fill((rows < 0).unsqueeze(-1), 0)
        if padding < 0:
            return found
        return torch.where((tokens == padding).unsqueeze(-1), found.detach(), found)

    labels = "abcefghi"[: call["indices"].ndim]
    inputs = [call["indices"], call["weight"]]
    return call.emit(f"{labels},vd->{labels}d", inputs, look_up, index="v")


def emit_token_losses(call: Call, result: Symbol) -> Symbol:
    """Megatron's loss, in which ranks exchange three numbers for a token and never its logits.

    The shift that keeps exp() in range is an integer, so that it has no gradient.
    """
    logits, targets, ignored = call["self"], call["target"], call["ignore_index"]
    wide, bound = torch.promote_types(logits.dtype, torch.float32), 2**62

    def find_shift(local: Local, x: torch.Tensor) -> torch.Tensor:
        if not x.numel():
            return torch.full(local.shape, -bound, device=local.device)
        return x.amax(1).to(wide).clamp(-bound, bound).ceil().long()

    def add_up(_: Local, x: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return (x.to(wide) - shift.unsqueeze(1)).exp().sum(1)

    def pick(local: Local, wanted: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        columns = local_positions(local, 1, wanted.masked_fill(wanted == ignored, 0))
        if not x.numel():
            return x.new_zeros(local.shape)
        return x.gather(1, columns.clamp(min=0).unsqueeze(1)).squeeze(1).masked_fill(columns < 0, 0)

    def finish(_: Local, *operands: torch.Tensor) -> torch.Tensor:
        total, shift, picked, wanted = operands
        return (total.log() - (picked.to(wide) - shift)).masked_fill(wanted == ignored, 0)

    shift, total, picked = (
        call.intermediate(name, shape=targets.shape, dtype=dtype)
        for name, dtype in [("shift", torch.int64), ("total", wide), ("picked", logits.dtype)]
    )
    call.emit("nv->n", [logits], find_shift, shift, combine="other", reduction="max")
    call.emit("nv,n->n", [logits, shift], add_up, total, combine="other")
    call.emit("n,nv->n", [targets, logits], pick, picked, index="v")
    return call.emit("n,n,n,n->n", [total, shift, picked, targets], finish, result, combine="other")


def cross_entropy(call: Call) -> Symbol | None:
    targets, ignored = call["target"], call["ignore_index"]
    if call.first.ndim != 2 or targets.ndim != 1 or call["weight"] or call["label_smoothing"]:
        return None
    if call["reduction"] == NO_REDUCTION:
        return emit_token_losses(call, call.result)
    wide = torch.promote_types(call.result.dtype, torch.float32)
    losses = emit_token_losses(call, call.intermediate("tokens", shape=targets.shape, dtype=wide))
    if call["reduction"] != MEAN:
        return call.emit("n->", [losses], lambda _, x: x.sum())
    total = call.emit("n->", [losses], lambda _, x: x.sum(), call.intermediate("sum", dtype=wide))
    count = call.intermediate("count", dtype=torch.int64)
    call.emit("n->", [targets], lambda _, x: (x != ignored).sum(), count, combine="other")
    return call.emit(",->", [total, count], lambda _, x, n: x / n, combine="quotient")
