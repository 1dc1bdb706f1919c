# What find_package(tessera) reads. It gives tessera::tessera, and tessera::mpi and tessera::cuda
# for the components mpi and cuda. With no components named, it gives all that can be used. Each
# target has a static form, whose name ends in _static.
include("${CMAKE_CURRENT_LIST_DIR}/tessera-targets.cmake")

# Defines tessera::COMPONENT, or sets _tessera_lack to the reason that it cannot.
function(_tessera_load component)
  set(targets "${CMAKE_CURRENT_LIST_DIR}/${component}-targets.cmake")
  if(NOT EXISTS "${targets}")
    set(_tessera_lack "this installation of Tessera has no component \"${component}\"" PARENT_SCOPE)
    return()
  endif()
  if(NOT component STREQUAL "mpi")
    include("${targets}")
    return()
  endif()

  set(language CXX)
  if(CMAKE_C_COMPILER_LOADED)
    set(language C)
  endif()
  if(CMAKE_${language}_COMPILER_LOADED AND NOT TARGET MPI::MPI_${language})
    find_package(MPI QUIET COMPONENTS ${language})
  endif()
  if(NOT TARGET MPI::MPI_${language})
    set(_tessera_lack "tessera::mpi needs MPI for C or C++, which was not found" PARENT_SCOPE)
    return()
  endif()
  include("${targets}")
  set_property(TARGET tessera::mpi tessera::mpi_static APPEND
               PROPERTY INTERFACE_LINK_LIBRARIES MPI::MPI_${language})
endfunction()

set(_tessera_name ${CMAKE_FIND_PACKAGE_NAME}) # As the user spelt it.
set(_tessera_components ${${_tessera_name}_FIND_COMPONENTS})
if(NOT _tessera_components)
  set(_tessera_components mpi cuda)
endif()

foreach(_tessera_component IN LISTS _tessera_components)
  if(NOT TARGET tessera::${_tessera_component})
    _tessera_load(${_tessera_component})
  endif()
  if(TARGET tessera::${_tessera_component})
    set(${_tessera_name}_${_tessera_component}_FOUND TRUE)
  else()
    set(${_tessera_name}_${_tessera_component}_FOUND FALSE)
    if(${_tessera_name}_FIND_REQUIRED_${_tessera_component})
      set(${_tessera_name}_FOUND FALSE)
      set(${_tessera_name}_NOT_FOUND_MESSAGE "${_tessera_lack}")
    endif()
  endif()
endforeach()

unset(_tessera_components)
unset(_tessera_lack)
unset(_tessera_name)
