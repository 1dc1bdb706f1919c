# The built-in mappings are ordinary documents, compiled in as arrays of bytes.
set(arrays "")
set(entries "")
foreach(name transformers vllm megatron)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS builtin/${name}.json)
  file(READ builtin/${name}.json bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  string(APPEND arrays "static const char ${name}[] = {${bytes}0};\n")
  string(APPEND entries "{\"${name}\", ${name}}, ")
endforeach()
file(CONFIGURE OUTPUT builtins.c CONTENT [[
#include "mapping/mapping.h"
${arrays}const tsri_builtin tsri_builtins[] = {${entries}{NULL, NULL}};
]])

target_sources(tessera_objects PRIVATE
  boxes.c config.c derive.c hints.c lower.c lowering.c mapping.c match.c pattern.c piece.c read.c
  slice.c steps.c ${CMAKE_CURRENT_BINARY_DIR}/builtins.c)
