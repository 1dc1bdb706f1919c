tessera_test(move_file test_move_file.c)
