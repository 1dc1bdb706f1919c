tessera_test(graph_elimination test_elimination.c ../reshard/random_move.c)
tessera_test(graph_exact test_exact.c ../reshard/random_move.c)
tessera_test(graphs test_graphs.c ../einsum/cases.c)
tessera_fails_allocations(graphs)
