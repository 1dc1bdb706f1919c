target_sources(tessera_objects PRIVATE
  case.c chain.c choose.c equation.c operator.c pricer.c rules.c space.c strategy.c)
