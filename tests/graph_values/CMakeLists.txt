tessera_test(graph_traps test_traps.c ../einsum/cases.c)
tessera_test(graph_values test_random.c audit.c coverage.c describe.c draw.c draw_operator.c kernel.c
             reference.c shards.c simulate.c ../einsum/terms.c ../reshard/random_move.c)
