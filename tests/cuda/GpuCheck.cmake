# What scripts/gpu-check builds. Programs are found by what they link, so a new one needs no entry.
#
#   gpu_check       every program that uses CUDA
#   gpu_rehearsal   every program that uses the stand-ins

add_custom_target(gpu_check)
add_custom_target(gpu_rehearsal)

# Sets `linked` to the targets that TARGET links, directly or not.
function(gpu_check_linked target)
  set(linked)
  set(pending ${target})
  while(pending)
    list(POP_FRONT pending next)
    if(TARGET ${next} AND NOT next IN_LIST linked)
      list(APPEND linked ${next})
      get_property(libraries TARGET ${next} PROPERTY LINK_LIBRARIES)
      list(APPEND pending ${libraries})
    endif()
  endwhile()
  set(linked ${linked} PARENT_SCOPE)
endfunction()

function(gpu_check_add_programs directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL EXECUTABLE)
      gpu_check_linked(${target})
      if(linked MATCHES "tessera_emulation|tessera_cli_emulated")
        add_dependencies(gpu_rehearsal ${target})
      elseif(linked MATCHES "cuda")
        add_dependencies(gpu_check ${target})
      endif()
    endif()
  endforeach()
  get_directory_property(below DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(subdirectory IN LISTS below)
    gpu_check_add_programs(${subdirectory})
  endforeach()
endfunction()

cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL gpu_check_add_programs ${PROJECT_SOURCE_DIR})

add_executable(cuda_overrun EXCLUDE_FROM_ALL overrun.cu)
target_link_libraries(cuda_overrun PRIVATE CUDA::cudart)

if(TESSERA_HAVE_EMULATION AND TARGET bench_enqueue)
  add_executable(emulated_bench_enqueue)
  target_link_libraries(emulated_bench_enqueue PRIVATE bench_enqueue_objects tessera_cuda_emulated)
  tessera_mpi_test(emulated_bench_enqueue_verifies 3 $<TARGET_FILE:emulated_bench_enqueue> 1)
endif()

if(NOT TESSERA_SANITIZE) # It runs nothing that this build makes.
  add_test(NAME gpu_check_verdicts
           COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_gpu_check.py)
endif()
