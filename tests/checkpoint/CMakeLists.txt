foreach(name layouts)
  tessera_test(checkpoint_${name} test_${name}.c model.c disk.c)
  target_link_options(test_checkpoint_${name} PRIVATE
    LINKER:--wrap=pread,--wrap=pwrite,--wrap=openat,--wrap=ftruncate,--wrap=fsync,--wrap=mkdirat
    LINKER:--wrap=renameat,--wrap=linkat,--wrap=unlinkat)
endforeach()
