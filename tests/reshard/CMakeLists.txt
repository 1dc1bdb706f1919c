tessera_test(dtensor test_dtensor.c)
tessera_test(move_file test_move_file.c)
tessera_test(plan_json test_plan_json.c)
