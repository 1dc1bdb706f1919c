tessera_test(mesh test_mesh.c)
