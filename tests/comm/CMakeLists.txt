tessera_test(cores test_cores.c)
tessera_test(heap test_heap.c)
tessera_test(mailboxes test_mailboxes.c)
tessera_test(quota test_quota.c)
