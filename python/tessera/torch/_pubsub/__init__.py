"""Weight sync between jobs that share only a store. docs/weight-sync.md has what users rely on.

1. Each server writes a description of its tensors and adds itself to a roster. Every rank keeps
   rewriting its status, and a reader judges silence by its own clock.
2. In publish(), the trainer's first rank holds a roll call, which ranks answer from receive().
3. Servers with equal descriptions share a link, in whose plan they are replicas.
4. A round runs a link's plan between two barriers. One compare-and-set for each server then records
   whether it has the version, so that its ranks and the trainer agree.
5. After a failed round, a new roll call shows who is silent. The others get a new link and round.

records, board, pulses   What is kept in the store, the thread that reaches it, and who is alive
description              A job's tensors as JSON, and the matching of two jobs
link                     A context over the trainer and some servers, and its prepared moves
member                   What the ranks of both jobs do alike
roster, dispatcher       How the trainer's first rank finds servers, and runs the rounds
publisher, subscriber    The public classes
"""
