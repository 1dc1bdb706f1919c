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

# Builds and registers a test that only the stand-ins can run.
function(emulated_cuda_test name)
  add_executable(test_emulated_cuda_${name} test_${name}.c exercise.c ${ARGN})
  target_link_libraries(test_emulated_cuda_${name} PRIVATE tessera_trials tessera_cuda_emulated
                        emulation_probes)
  add_test(NAME emulated_cuda_${name} COMMAND test_emulated_cuda_${name})
endfunction()

set(forms cuda)
set(cuda_libraries tessera::cuda CUDA::cudart $<TARGET_NAME_IF_EXISTS:NCCL::nccl>)
if(TESSERA_HAVE_EMULATION)
  set(emulated_objects $<TARGET_OBJECTS:tessera_cuda_objects> $<TARGET_OBJECTS:tessera_cuda_helpers>
      $<TARGET_OBJECTS:tessera_cuda_batch> $<TARGET_OBJECTS:tessera_emulated_cuda_kernels>)
  add_library(tessera_cuda_emulated STATIC ${emulated_objects})
  target_link_libraries(tessera_cuda_emulated PUBLIC tessera_emulated_cuda_kernels tessera)
  list(APPEND forms emulated_cuda)
  set(emulated_cuda_libraries tessera_cuda_emulated)

  # This copy of the program loads the stand-ins as the real one loads CUDA.
  add_library(tessera_cuda_loadable SHARED ${emulated_objects})
  target_link_libraries(tessera_cuda_loadable PRIVATE tessera_emulated_cuda_kernels tessera)
  set_target_properties(tessera_cuda_loadable PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  tessera_cuda_loader(tessera_cli_emulated tessera_cuda_loadable)
  add_executable(tessera_emulated_program)
  target_link_libraries(tessera_emulated_program PRIVATE tessera_cli tessera_cli_emulated)
  set_target_properties(tessera_emulated_program PROPERTIES
                        OUTPUT_NAME tessera-emulated RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

cuda_test_program(threads ../reshard/team_threads.c)
# ThreadSanitizer takes minutes over the whole suite. It sees events in emulated_cuda_rules.
if(NOT TESSERA_SANITIZE MATCHES thread)
  cuda_test(events threads 0)
endif()

cuda_test_program(dtensor ../faults/processes.c ../faults/sockets.c)
cuda_test(dtensor dtensor 0)

cuda_test_program(checkpoint ../checkpoint/model.c ../faults/processes.c ../faults/sockets.c)
cuda_test(checkpoint checkpoint 0)

cuda_test_program(requests ../overlap/ranks.c)
cuda_test(requests requests 0)

if(TARGET tessera::mpi)
  foreach(form IN LISTS forms)
    target_compile_definitions(test_${form}_dtensor PRIVATE HAVE_MPI)
    target_compile_definitions(test_${form}_checkpoint PRIVATE HAVE_MPI)
  endforeach()
  cuda_test(dtensor_staged dtensor 4 staged)
  cuda_test(dtensor_ipc dtensor 4 ipc)
  cuda_test(checkpoint_staged checkpoint 4 staged)
  cuda_test(checkpoint_ipc checkpoint 4 ipc)
  cuda_test_program(processes ../reshard/team_mpi.c)
  # The first two reach the code of all the others, so they are enough for the slow builds.
  set(setups nccl ipc_and_staged)
  if(NOT TESSERA_SANITIZE)
    list(APPEND setups staged ipc ipc_and_nccl)
  endif()
  if(TESSERA_HAVE_NCCL)
    cuda_test_program(streams exercise.c)
    cuda_test(streams streams 4)
    cuda_test(dtensor_nccl dtensor 4 nccl)
    cuda_test(checkpoint_nccl checkpoint 4 nccl)
    cuda_test_program(second_thread exercise.c ../faults/processes.c ../faults/sockets.c)
    cuda_test(second_thread second_thread 2)
    cuda_test_program(unwatched exercise.c)
    cuda_test(unwatched unwatched 4)
    cuda_test_program(mixed_meshes)
    cuda_test(mixed_meshes mixed_meshes 6)
  else()
    list(FILTER setups EXCLUDE REGEX nccl)
  endif()
  foreach(setup IN LISTS setups)
    set(ranks 6)
    if(setup STREQUAL nccl AND NOT TESSERA_SANITIZE) # Native collectives on 7 and 8 ranks too.
      set(ranks 8)
    endif()
    cuda_test(${setup} processes ${ranks} ${setup})
  endforeach()
endif()

if(TESSERA_HAVE_EMULATION AND TESSERA_HAVE_NCCL)
  add_executable(test_emulated_cuda_rules test_rules.c exercise.c gpu.c)
  target_link_libraries(test_emulated_cuda_rules PRIVATE tessera_trials tessera_cuda_emulated)
  add_test(NAME emulated_cuda_rules COMMAND test_emulated_cuda_rules)
  add_executable(test_emulated_cuda_parity test_parity.c counted_run.c gpu.c)
  target_link_libraries(test_emulated_cuda_parity PRIVATE tessera_trials tessera_cuda_emulated)
  add_test(NAME emulated_cuda_parity COMMAND test_emulated_cuda_parity)
  add_executable(test_emulated_cuda_check_once test_check_once.c exercise.c gpu.c
                 ../support/thread_transport.c)
  target_link_libraries(test_emulated_cuda_check_once PRIVATE tessera_trials tessera_cuda_emulated)
  add_test(NAME emulated_cuda_check_once COMMAND test_emulated_cuda_check_once)
  if(NOT TESSERA_SANITIZE STREQUAL thread) # It sees nothing between processes.
    add_executable(test_emulated_cuda_faults test_faults.c exercise.c gpu.c ../faults/sockets.c)
    target_link_libraries(test_emulated_cuda_faults PRIVATE tessera_trials tessera_cuda_emulated)
    add_test(NAME emulated_cuda_faults COMMAND test_emulated_cuda_faults)
    emulated_cuda_test(lost_ranks ../faults/sockets.c ../faults/notices.c)
  endif()
  emulated_cuda_test(watchdog)
  emulated_cuda_test(missing_nccl ../support/thread_transport.c)
  target_link_options(test_emulated_cuda_missing_nccl PRIVATE LINKER:--wrap=tsri_nccl_find)
endif()

if(TESSERA_HAVE_EMULATION)
  set(check_program ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_program.py
      $<TARGET_FILE:tessera_emulated_program>)
  add_test(NAME emulated_program COMMAND ${check_program})
  if(TARGET tessera::mpi AND TESSERA_HAVE_NCCL)
    add_test(NAME emulated_program_mpi COMMAND ${check_program} ${MPIEXEC_EXECUTABLE})
    tessera_uses_mpi(emulated_program_mpi)
  endif()
endif()

include(GpuCheck.cmake)
