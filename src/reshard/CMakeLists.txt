target_sources(tessera_objects PRIVATE dtensor.c part.c phase_builder.c schedule.c)
target_sources(tessera_objects PRIVATE
  run/agree.c run/cursor.c run/dissent.c run/eager.c run/executor.c run/inlet.c run/native.c run/native_survey.c run/outlet.c
  run/overlap.c run/phase.c run/record.c run/run.c run/sink.c run/tensors.c run/window.c)
