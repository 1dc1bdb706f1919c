target_sources(tessera_objects PRIVATE case_file.c dtensor.c plan_json.c)
target_sources(tessera_objects PRIVATE
  part.c phase_builder.c plan.c plan_cost.c plan_text.c schedule.c
  plan/goals.c plan/hop.c plan/load.c plan/move.c plan/pattern.c plan/reduce_at_source.c
  plan/reduce_at_target.c plan/reduce_in_nodes.c plan/refine.c plan/route.c plan/routing.c
  plan/score.c plan/scratch.c plan/search.c plan/store.c plan/tally.c
  plan/terms_in_place.c plan/topology.c)
target_sources(tessera_objects PRIVATE
  run/agree.c run/cursor.c run/dissent.c run/eager.c run/executor.c run/inlet.c run/native.c run/native_survey.c run/outlet.c
  run/overlap.c run/phase.c run/record.c run/run.c run/sink.c run/tensors.c run/window.c)
target_sources(tessera_objects PRIVATE
  backward.c einsum/case.c einsum/chain.c einsum/choose.c einsum/pricer.c einsum/strategy.c)
