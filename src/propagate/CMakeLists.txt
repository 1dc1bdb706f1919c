target_sources(tessera_objects PRIVATE
  chain.c choose.c compound.c equation.c operator.c pricer.c rules.c sharding.c space.c
  strategy.c)
