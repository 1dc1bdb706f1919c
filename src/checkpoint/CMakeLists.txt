target_sources(tessera_objects PRIVATE
  arrange.c background.c carry.c catalog.c choice.c chunks.c config_read.c config_stage.c
  config_write.c convert.c draft.c filler.c header_read.c header_write.c index_read.c io.c links.c
  load.c maker.c open.c owners.c ranks.c reader.c rounds.c save.c sections.c slabs.c staging.c
  storage.c supply.c ties.c weights.c wholes.c)

# Where the library has them, these versions choose the CPU's widest vectors.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::TESSERA_XXHASH)
check_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h TESSERA_XXHASH_DISPATCHES)
if(TESSERA_XXHASH_DISPATCHES)
  set_source_files_properties(chunks.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_DEFINITIONS TSRI_XXHASH_DISPATCHES)
endif()
