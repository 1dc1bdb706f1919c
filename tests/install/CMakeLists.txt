# What needs an installed tree is in scripts/test-install, which builds the project in consumer/.
get_property(libraries GLOBAL PROPERTY TESSERA_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>;$<TARGET_FILE:\\0_static>")
add_test(NAME exports
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_exports.py ${libraries})

if(TESSERA_HAVE_NCCL)
  set(loaded ${PROJECT_SOURCE_DIR}/src/comm/cuda/loaded)
  tessera_test(nccl_abi test_nccl_abi.c)
  foreach(header real declared)
    add_library(${header}_nccl_facts OBJECT nccl_facts.c)
    target_compile_definitions(${header}_nccl_facts PRIVATE FACTS=${header}_facts)
    target_include_directories(${header}_nccl_facts PRIVATE ..)
    target_link_libraries(${header}_nccl_facts PRIVATE tessera_cuda_headers)
    target_link_libraries(test_nccl_abi PRIVATE ${header}_nccl_facts)
  endforeach()
  target_include_directories(declared_nccl_facts BEFORE PRIVATE ${loaded})
  # The loader's functions compile against the real header only if their types are the same.
  target_sources(real_nccl_facts PRIVATE ${loaded}/load.c)
  target_include_directories(real_nccl_facts PRIVATE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(real_nccl_facts PRIVATE -Wno-missing-prototypes)
  target_link_libraries(test_nccl_abi PRIVATE ${CMAKE_DL_LIBS})
endif()

if(NOT TESSERA_SANITIZE) # It builds libraries of its own, the same in every build.
  add_test(NAME abi_check
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_abi_check.py)
  set_tests_properties(abi_check PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endif()
