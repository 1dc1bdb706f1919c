# Sets `nccl_wheel` to the NCCL that PyTorch ships in the environment being installed into, if any.
# pip isolates a build through PYTHONPATH, which -E ignores. Other installers build in an environment
# of their own, and leave the active one's name.
function(tessera_find_nccl_wheel)
  set(commands "${Python_EXECUTABLE}" "${Python_EXECUTABLE}|-E")
  foreach(variable VIRTUAL_ENV CONDA_PREFIX)
    if(DEFINED ENV{${variable}})
      list(APPEND commands "$ENV{${variable}}/bin/python|-E")
    endif()
  endforeach()
  foreach(command IN LISTS commands)
    string(REPLACE "|" ";" command "${command}")
    execute_process(COMMAND ${command} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/find_nccl_wheel.py
                    OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(IS_DIRECTORY "${found}")
      set(nccl_wheel "${found}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()
