find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# Builds test_cuda_NAME for a real device, and test_emulated_cuda_NAME.
function(cuda_test_program name)
  foreach(form IN LISTS forms)
    add_executable(test_${form}_${name} test_${name}.c gpu.c ${ARGN})
    target_link_libraries(test_${form}_${name} PRIVATE tessera_trials ${${form}_libraries}
                          $<TARGET_NAME_IF_EXISTS:tessera::mpi>)
  endforeach()
endfunction()

# Registers both forms of a program as tests: under mpirun, unless RANKS is 0.
function(cuda_test name program ranks)
  foreach(form IN LISTS forms)
    if(ranks EQUAL 0)
      add_test(NAME ${form}_${name} COMMAND test_${form}_${program} ${ARGN})
    else()
      tessera_mpi_test(${form}_${name} ${ranks} $<TARGET_FILE:test_${form}_${program}> ${ARGN})
    endif()
    set_tests_properties(${form}_${name} PROPERTIES TIMEOUT 300)
  endforeach()
  set_property(TEST cuda_${name} APPEND PROPERTY LABELS gpu)
  set_tests_properties(cuda_${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

set(forms cuda)
set(cuda_libraries tessera::cuda CUDA::cudart $<TARGET_NAME_IF_EXISTS:NCCL::nccl>)
if(TESSERA_HAVE_EMULATION)
  add_library(tessera_cuda_emulated STATIC $<TARGET_OBJECTS:tessera_cuda_objects>
              $<TARGET_OBJECTS:tessera_cuda_helpers> $<TARGET_OBJECTS:tessera_cuda_batch>
              $<TARGET_OBJECTS:tessera_emulated_cuda_kernels>)
  target_link_libraries(tessera_cuda_emulated PUBLIC tessera_emulated_cuda_kernels tessera)
  list(APPEND forms emulated_cuda)
  set(emulated_cuda_libraries tessera_cuda_emulated)

  add_executable(tessera_emulated_program)
  target_link_libraries(tessera_emulated_program PRIVATE tessera_cli tessera_cuda_emulated)
  set_target_properties(tessera_emulated_program PROPERTIES
                        OUTPUT_NAME tessera-emulated RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

cuda_test_program(threads ../reshard/team_threads.c)
cuda_test(events threads 0 events)
if(TESSERA_HAVE_EMULATION AND TESSERA_HAVE_NCCL)
  add_test(NAME emulated_cuda_nccl_threads COMMAND test_emulated_cuda_threads nccl)
endif()

if(TARGET tessera::mpi)
  cuda_test_program(processes ../reshard/team_mpi.c)
  set(setups staged ipc ipc_and_staged)
  if(TESSERA_HAVE_NCCL)
    list(APPEND setups nccl ipc_and_nccl)
  endif()
  foreach(setup IN LISTS setups)
    cuda_test(${setup} processes 6 ${setup})
  endforeach()
endif()
