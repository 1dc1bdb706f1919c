/** @file
 * How collectives are carried out: listing, adding, choosing and tuning algorithms.
 *
 * An algorithm lists one rank's *steps*, in rounds. The steps of a round run together, so none
 * writes what another reads or writes. A send and its receive are in the same round, and those
 * between two ranks match in order. A step takes at most one term from a peer. Steps of a round
 * that take from the same peer take all their terms from the same ranks, in the same order.
 *
 * Algorithms need not allow for a call in place, or for the accumulator of a narrow float.
 *
 * Adding an algorithm, setting the selector and loading a tuning each make the context choose
 * afresh, so all ranks do these alike and between the same two collectives.
 */
#ifndef TESSERA_ALGORITHM_H
#define TESSERA_ALGORITHM_H

#include <tessera/collective.h>

TSR_BEGIN_DECLS

typedef enum tsr_collective {
    TSR_ALL_GATHER = 0,
    TSR_REDUCE_SCATTER = 1,
    TSR_ALL_REDUCE = 2,
    TSR_ALL_TO_ALL = 3,
    TSR_BROADCAST = 4,
    TSR_REDUCE = 5,
    TSR_GATHER = 6,
    TSR_SCATTER = 7
} tsr_collective;

/** "all_gather" and so on; NULL if `collective` is not one. */
TSR_API const char *tsr_collective_name(tsr_collective collective);

/** Reads such a name, in any letter case, with or without its underscores. */
TSR_API tsr_status tsr_collective_from_text(const char *text, tsr_collective *out);

/** One call as an algorithm or a selector sees it. Open; valid during the callback. */
typedef struct tsr_call {
    tsr_collective collective;
    tsr_dtype dtype;
    tsr_op op;
    tsr_memory memory;
    int rank;
    int size;
    int root;
    int node_count;
    const int *nodes; /**< By rank; numbered from 0 in order of appearance. */
    /** Where each rank's block starts in the longer buffer, in elements, and then that buffer's
     * length. An all-reduce, a broadcast and a reduce are cut into nearly equal blocks. */
    const int64_t *blocks;
    const int64_t *receive_blocks; /**< Of an all-to-all's output; otherwise `blocks`. */
    /** Of the longer buffer. 0 for an uneven all-to-all, where ranks would not agree on it. */
    uint64_t bytes;
    bool uneven;
    bool reproducible;
} tsr_call;

typedef enum tsr_area {
    TSR_AREA_INPUT = 0,
    TSR_AREA_OUTPUT = 1,
    TSR_AREA_SCRATCH = 2, /**< As long as the steps need. */
    TSR_AREA_PEER = 3
} tsr_area;

/** Where a step reads or writes. Closed. */
typedef struct tsr_place {
    tsr_area area;
    int64_t at; /**< The first element; or the peer's rank. */
} tsr_place;

/** A list of steps. A bad one fails the call that they were for. */
typedef struct tsr_steps tsr_steps;

/** To a peer this is a send, and from a peer a receive. No elements make no step. */
TSR_API void tsr_steps_copy(tsr_steps *steps, tsr_place from, tsr_place to, int64_t count);

/** Combines the terms from left to right. A peer's term is received, with no copy where that is
 * possible. `to` is not a peer, and may be exactly one of the terms. */
TSR_API void tsr_steps_reduce(tsr_steps *steps, int term_count, const tsr_place *terms,
                              tsr_place to, int64_t count);

TSR_API void tsr_steps_next_round(tsr_steps *steps);

typedef struct tsr_algorithm {
    size_t struct_size;
    const char *name; /**< Up to 31 letters, digits, underscores and hyphens. */
    tsr_collective collective;
    int32_t regroups;   /**< Nonzero unless every reduction takes all ranks' terms, in order. */
    uint64_t min_bytes; /**< An added algorithm is the default from this size */
    uint64_t max_bytes; /**< up to this one. With 0 it runs only when it is chosen. */
    /** Whether it can carry out the call; NULL if it always can. All ranks must answer alike. */
    bool (*accepts)(void *user, const tsr_call *call);
    /** Lists the steps of `call->rank`. Called once for each shape of call, not for each call. */
    tsr_status (*list_steps)(void *user, const tsr_call *call, tsr_steps *steps);
    void *user;
} tsr_algorithm;

#define TSR_ALGORITHM_INIT TSR_STRUCT_INIT(tsr_algorithm)

/** `user` is borrowed for the life of the context. */
TSR_API tsr_status tsr_context_add_algorithm(tsr_context *context, const tsr_algorithm *algorithm);

/** Adds the algorithm in a JSON schedule, once it is proved right and free of deadlock. */
TSR_API tsr_status tsr_context_add_schedule(tsr_context *context, const char *path);

/** The same proof for one call of any algorithm: follows every element through every rank's steps.
 * `count` and `root` are as in the call; `nodes` has each rank's node, or is NULL for one node.
 * `size` is at most 256.
 * @retval TSR_ERR_INVALID The message gives the rank, the round and the fault. */
TSR_API tsr_status tsr_algorithm_check(const tsr_algorithm *algorithm, int size, const int *nodes,
                                       int64_t count, int root);

/** A collective's built-in algorithms, then the added ones; NULL past the last. With a NULL
 * context there are only the first kind. A back end's own has no `list_steps`. A copy needs its
 * `struct_size` set again, since the library's struct may be the longer. */
TSR_API const tsr_algorithm *tsr_context_algorithm(const tsr_context *context,
                                                   tsr_collective collective, int index);

/** The name of the algorithm of the group's last collective; NULL if there is none. */
TSR_API const char *tsr_group_last_algorithm(const tsr_group *group);

/** Names an algorithm, or returns NULL to leave the choice to Tessera. The answer is remembered
 * for calls of that shape, and must not depend on the rank. The selector is asked in every
 * all-to-all with `receive_counts`, and in none with `discovered_counts`.
 *
 * A selector written for 1.0 does not know TSR_REDUCE, TSR_GATHER and TSR_SCATTER. For these, a
 * name that only the older collectives have is taken as NULL. */
typedef const char *(*tsr_selector)(void *user, const tsr_call *call);

/** `selector` may be NULL. */
TSR_API tsr_status tsr_context_set_selector(tsr_context *context, tsr_selector selector,
                                            void *user);

/** Collective over all ranks. Loads what `tessera tune` saved, in place of any earlier tuning.
 * Only rank 0 reads `path`, so all ranks have the same tuning or all fail. */
TSR_API tsr_status tsr_context_load_tuning(tsr_context *context, const char *path);

/** The key under which tuning applies to the group, such as "ranks=8 nodes=2 shared host". Lives as
 * long as the group. NULL for a bad argument. */
TSR_API const char *tsr_group_topology(const tsr_group *group, tsr_memory memory);

TSR_END_DECLS

#endif
