"""Graph cases for the tests of the program."""


def operator(output, equation, *inputs, **more):
    return {"output": output, "equation": equation, "inputs": inputs} | more


def mlp(layers=1, tokens=16, **more):
    """Layers of relu(x w) v on four ranks, with free weights, from x0 to the last x."""
    tensors = {"x0": {"shape": [tokens, 4096], "placements": ["R"]}}
    graph = []
    for n in range(layers):
        tensors |= {f"w{n}": {"shape": [4096, 16384]}, f"v{n}": {"shape": [16384, 4096]}}
        graph += [
            operator(f"h{n}", "bd,df->bf", f"x{n}", f"w{n}"),
            operator(f"a{n}", "bf->bf", f"h{n}", combine="other"),
            operator(f"x{n + 1}", "bf,fd->bd", f"a{n}", f"v{n}"),
        ]
    case = {"name": "mlp", "mesh": [4], "dtype": "bf16", "tensors": tensors, "graph": graph}
    return case | {"wanted": {f"x{layers}": ["R"]}} | more


class LlamaBlock:
    """One layer of Llama 3 8B in training, on 8 sequences of 2,048 tokens and 8 ranks."""

    ranks, batch, length, width, hidden = 8, 8, 2048, 4096, 14336
    groups, head = 8, 128
    # Each weight's shape, and where Megatron puts it.
    weights = {
        "attention_norm": ([width], "R"),
        "wq": ([width, width], "S1"),
        "wk": ([width, groups * head], "S1"),
        "wv": ([width, groups * head], "S1"),
        "wo": ([width, width], "S0"),
        "mlp_norm": ([width], "R"),
        "w_gate": ([width, hidden], "S1"),
        "w_up": ([width, hidden], "S1"),
        "w_down": ([hidden, width], "S0"),
    }

    def case(self, placed):
        tensors = {"x": {"shape": [self.batch, self.length, self.width], "placements": ["R"]}}
        for name, (shape, placement) in self.weights.items():
            tensors[name] = {"shape": shape, "placements": [placement] if placed else "any"}
        sizes = {"g": self.groups, "e": self.head}
        norm = {"combine": "other", "whole": "d"}
        graph = [
            operator("normed", "bsd,d->bsd", "x", "attention_norm", **norm),
            operator("q", "bsd,d(gre)->bsgre", "normed", "wq", sizes=sizes),
            operator("k", "bsd,d(ge)->bsge", "normed", "wk", sizes=sizes),
            operator("v", "bsd,d(ge)->bsge", "normed", "wv", sizes=sizes),
            operator("scores", "bsgre,btge->bgrst", "q", "k"),
            operator("softmax", "bgrst->bgrst", "scores", combine="other", whole="t"),
            operator("heads", "bgrst,btge->bsgre", "softmax", "v"),
            operator("attention", "bsgre,(gre)d->bsd", "heads", "wo"),
            operator("middle", "bsd,bsd->bsd", "x", "attention", combine="sum"),
            operator("renormed", "bsd,d->bsd", "middle", "mlp_norm", **norm),
            operator("gate", "bsd,df->bsf", "renormed", "w_gate"),
            operator("up", "bsd,df->bsf", "renormed", "w_up"),
            operator("gated", "bsf,bsf->bsf", "gate", "up", combine="other"),
            operator("down", "bsf,fd->bsd", "gated", "w_down"),
            operator("y", "bsd,bsd->bsd", "middle", "down", combine="sum"),
        ]
        case = {"mesh": [self.ranks], "dtype": "bf16", "backward": True, "wanted": {"y": ["R"]}}
        return case | {"tensors": tensors, "graph": graph}

    def megatron_bytes(self):
        """Two all-reduces of the activations in each pass."""
        activations = 2 * self.batch * self.length * self.width
        return 4 * 2 * activations * (self.ranks - 1) // self.ranks

    def even_flops(self):
        """A rank's share of the matrix products. The backward pass has two for each."""
        matrices = sum(shape[0] * shape[1] for shape, _ in self.weights.values() if shape[1:])
        attention = 2 * self.length * self.width
        return 3 * 2 * self.batch * self.length * (matrices + attention) // self.ranks
