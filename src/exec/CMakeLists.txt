target_sources(tessera_objects PRIVATE
  beat.c builder.c cache.c cursor.c native.c phase.c pipeline.c prepare.c record.c recv.c run.c
  scatter.c send.c short.c short_prepare.c survey.c variable.c)
