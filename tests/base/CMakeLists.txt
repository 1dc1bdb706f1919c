tessera_test(base test_base.c)
tessera_test(scan test_scan.c)
tessera_fails_allocations(scan)
tessera_test(json test_json.c)
