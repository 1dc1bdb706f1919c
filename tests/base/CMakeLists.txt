tessera_test(base test_base.c)
tessera_test(json test_json.c)
