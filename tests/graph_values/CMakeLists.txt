tessera_test(graph_traps test_traps.c ../einsum/cases.c)
