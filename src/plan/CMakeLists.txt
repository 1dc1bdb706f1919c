target_sources(tessera_objects PRIVATE
  backward.c cost.c goals.c hop.c in_place.c load.c move.c equal_moves.c pair_tally.c pattern.c plan.c
  relay.c relay_tree.c reduce_at_source.c
  reduce_at_target.c reduce_in_nodes.c refine.c route.c routing.c score.c scratch.c search.c
  store.c tally.c terms_in_place.c text.c topology.c windows.c)
