foreach(name layouts faults damage quantized transports)
  tessera_test(checkpoint_${name} test_${name}.c model.c disk.c)
  target_link_options(test_checkpoint_${name} PRIVATE
    LINKER:--wrap=pread,--wrap=pwrite,--wrap=openat,--wrap=ftruncate,--wrap=fsync,--wrap=mkdirat
    LINKER:--wrap=renameat,--wrap=linkat,--wrap=unlinkat,--wrap=sync_file_range)
endforeach()
target_sources(test_checkpoint_transports PRIVATE ../support/thread_transport.c)
tessera_fails_allocations(checkpoint_faults)
tessera_fails_allocations(checkpoint_quantized)
target_link_libraries(test_checkpoint_quantized PRIVATE tessera_trials)
# Its thousand saves each wait on two ranks, which other tests' load would slow many times over.
set_tests_properties(checkpoint_faults PROPERTIES RUN_SERIAL ON)
