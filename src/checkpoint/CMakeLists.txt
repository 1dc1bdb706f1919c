target_sources(tessera_objects PRIVATE
  arrange.c background.c catalog.c chunks.c convert.c draft.c header_read.c header_write.c io.c links.c
  load.c open.c owners.c ranks.c reader.c rounds.c save.c staging.c ties.c)
