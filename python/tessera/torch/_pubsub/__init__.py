"""Weight sync between jobs that share only a store. docs/weight-sync.md gives the protocol.

records, board, pulses   What is kept in the store, the thread that reaches it, and who is alive
description              A job's tensors as JSON, and the matching of two jobs
link                     A context over the trainer and some servers, and its prepared moves
member                   What the ranks of both jobs do alike
roster, dispatcher       How the trainer's first rank finds servers, and runs the rounds
publisher, subscriber    The public classes
"""
