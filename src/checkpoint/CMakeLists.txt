target_sources(tessera_objects PRIVATE
  arrange.c background.c catalog.c chunks.c convert.c draft.c header_read.c header_write.c io.c links.c
  load.c open.c owners.c ranks.c reader.c rounds.c save.c staging.c ties.c)

# Some builds of xxHash have calls that choose the CPU's widest vectors. The hashes are the same.
include(CheckLibraryExists)
check_library_exists("${TESSERA_XXHASH_LINK_LIBRARIES}" XXH3_64bits_withSeed_dispatch ""
                     TESSERA_XXHASH_DISPATCHES)
find_file(TESSERA_XXHASH_DISPATCH_HEADER xxh_x86dispatch.h HINTS ${TESSERA_XXHASH_INCLUDEDIR})
if(TESSERA_XXHASH_DISPATCHES AND TESSERA_XXHASH_DISPATCH_HEADER)
  set_source_files_properties(chunks.c TARGET_DIRECTORY tessera_objects
    PROPERTIES COMPILE_DEFINITIONS TSRI_XXHASH_DISPATCHES)
endif()
