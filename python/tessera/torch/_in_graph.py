"""Has Dynamo record redistribute() as one call. It is imported late, since it imports Dynamo."""

import torch

from tessera.torch._traced import redistribute_traced

redistribute_in_graph = torch.compiler.allow_in_graph(redistribute_traced)
