/** @file
 * Collectives and transfers on contiguous buffers. Ranks here are numbered within the group.
 *
 * A host call returns when its output is written. A CUDA call returns when it is on its stream.
 * Ranks make the calls and runs that they share in one order. A repeated call allocates nothing.
 *
 * With a `request` in its options, a host call only starts its work, and waits for no other rank.
 * The work goes in a lane, and is ordered only with that lane's; see <tessera/context.h>. In a
 * collective, either all ranks give a request or none does. The two ends of a transfer may differ.
 *
 * TSR_ERR_INVALID for a bad argument means that nothing started, and the call may be repeated.
 * Ranks that differ in their arguments get TSR_ERR_MISMATCH, or at worst a timeout.
 */
#ifndef TESSERA_COLLECTIVE_H
#define TESSERA_COLLECTIVE_H

#include <tessera/context.h>
#include <tessera/mesh.h>

TSR_BEGIN_DECLS

#define TSR_ALL_AXES (-1)

/** Some of a context's ranks, in an order. It lives as long as the context. */
typedef struct tsr_group tsr_group;

/** The ranks on this rank's line along `axis`, or those of the whole mesh in position order.
 * @param mesh NULL for all the context's ranks.
 * @param axis An axis of the mesh, or TSR_ALL_AXES.
 * @param out  Belongs to the context; the same ranks give the same group. */
TSR_API tsr_status tsr_context_group(tsr_context *context, const tsr_mesh *mesh, int axis,
                                     tsr_group **out);

TSR_API int tsr_group_rank(const tsr_group *group);
TSR_API int tsr_group_size(const tsr_group *group);

/** A call, or a coalesced batch, that has been started. */
typedef struct tsr_request tsr_request;

typedef struct tsr_collective_opts {
    size_t struct_size;
    /** The lengths of uneven blocks, one per rank, in place of `count`. In an all-to-all they are
     * what this rank sends. In any other collective, every rank gives the same list. */
    const int64_t *counts;
    const int64_t *receive_counts; /**< What this rank receives in an uneven all-to-all. */
    const char *algorithm;         /**< NULL for the best; see <tessera/algorithm.h>. */
    void *stream;                  /**< A cudaStream_t; ignored for host buffers. */
    tsr_memory memory;             /**< Where the buffers are. */
    int32_t reproducible;          /**< Nonzero: terms combine in rank order. */
    /** Nonzero: trust the ranks to agree where checking would cost a repeated call a round trip
     * between hosts: over NCCL, and in an all-to-all with `receive_counts`. */
    int32_t unchecked;
    int32_t reserved;          /**< Zero. */
    int32_t native_reductions; /**< As in tsr_plan_opts. */
    int32_t reserved2;         /**< Zero. */
    /** For an all-to-all whose receivers do not know their counts, in place of `receive_counts`.
     * The call writes here how many elements each rank has sent, and packs those blocks at the
     * start of the output. Like all counts, the array is in host memory. */
    int64_t *discovered_counts;
    /** With `discovered_counts`: the elements that the output has room for. If any rank would
     * receive more, no output is written, and all get their counts and TSR_ERR_MISMATCH. */
    int64_t capacity;
    /** Optional: receives a request for the call, or NULL after a failure. The buffers and any
     * `discovered_counts` are borrowed until the request is complete. The calls of a coalesced
     * batch all give the same address, and the outermost tsr_coalesce_end() writes to it. A CUDA
     * call is enqueued as usual, and its request is complete when the device has run it. */
    tsr_request **request;
} tsr_collective_opts;

#define TSR_COLLECTIVE_OPTS_INIT TSR_STRUCT_INIT(tsr_collective_opts)

/** Collective. Joins every rank's `count` elements in rank order, which joins row-major tensors
 * along dimension 0. In place, `input` is this rank's block of `output`. */
TSR_API tsr_status tsr_all_gather(tsr_group *group, const void *input, void *output, int64_t count,
                                  tsr_dtype dtype, const tsr_collective_opts *opts);

/** Collective. Each input has a block of `count` elements for each rank, which gets the reduction
 * of its blocks. In place, `output` is this rank's block of `input`. */
TSR_API tsr_status tsr_reduce_scatter(tsr_group *group, const void *input, void *output,
                                      int64_t count, tsr_dtype dtype, tsr_op op,
                                      const tsr_collective_opts *opts);

/** Collective. Every rank gets the same bits. In place, `input` is `output`. */
TSR_API tsr_status tsr_all_reduce(tsr_group *group, const void *input, void *output, int64_t count,
                                  tsr_dtype dtype, tsr_op op, const tsr_collective_opts *opts);

/** Collective. Block j of rank i's input becomes block i of rank j's output; a block has `count`
 * elements. In place, `input` is `output`. Uneven counts may change from call to call. That
 * needs no new schedule, and allocates nothing unless the call is in place. */
TSR_API tsr_status tsr_all_to_all(tsr_group *group, const void *input, void *output, int64_t count,
                                  tsr_dtype dtype, const tsr_collective_opts *opts);

/** Collective. Only the root's `input` is read, and it may be its `output`. */
TSR_API tsr_status tsr_broadcast(tsr_group *group, const void *input, void *output, int64_t count,
                                 tsr_dtype dtype, int root, const tsr_collective_opts *opts);

/** Collective. An all-reduce that writes only the root's `output`, which may be its `input`. */
TSR_API tsr_status tsr_reduce(tsr_group *group, const void *input, void *output, int64_t count,
                              tsr_dtype dtype, tsr_op op, int root,
                              const tsr_collective_opts *opts);

/** Collective. An all-gather that writes only the root's `output`. In place, the root's `input` is
 * its block of `output`. */
TSR_API tsr_status tsr_gather(tsr_group *group, const void *input, void *output, int64_t count,
                              tsr_dtype dtype, int root, const tsr_collective_opts *opts);

/** Collective. Each rank gets its block of `count` elements from the root's `input`, and no other
 * `input` is read. In place, the root's `output` is its block of `input`. */
TSR_API tsr_status tsr_scatter(tsr_group *group, const void *input, void *output, int64_t count,
                               tsr_dtype dtype, int root, const tsr_collective_opts *opts);

/** Transfers between two ranks match in order. A send may wait for its receive, so transfers that
 * depend on each other must be coalesced or have requests. Those from a rank to itself must be
 * coalesced. */
TSR_API tsr_status tsr_send(tsr_group *group, const void *input, int64_t count, tsr_dtype dtype,
                            int peer, const tsr_collective_opts *opts);
TSR_API tsr_status tsr_receive(tsr_group *group, void *output, int64_t count, tsr_dtype dtype,
                               int peer, const tsr_collective_opts *opts);

/** Collective. Returns once every rank of the group has called it; it waits for no stream. */
TSR_API tsr_status tsr_barrier(tsr_group *group);

/** Collective. Starts a barrier in the group's lane. All ranks must use this call, since it does
 * not match a tsr_barrier() on another rank. */
TSR_API tsr_status tsr_barrier_start(tsr_group *group, tsr_request **out);

/** Makes progress without waiting, and says whether the request is complete. NULL counts as
 * complete. A complete request still needs tsr_request_wait(), which then returns at once and
 * reports any failure again. */
TSR_API tsr_status tsr_request_test(tsr_request *request, bool *done);

/** Waits until the request is complete or has failed, and releases it. Accepts NULL. Only if the
 * transport's `check_thread` refuses the calling thread does the request stay valid. Destroying the
 * context releases the requests that are left.
 * @retval TSR_ERR_MISMATCH The ranks started different calls. */
TSR_API tsr_status tsr_request_wait(tsr_request *request);

/** The group's calls between these two only take note of their arguments, and run together at the
 * outermost end. They are all collectives or all transfers, on one stream, and none writes what
 * another reads or writes. The two ends of each transfer coalesce it with the same others in that
 * direction. If one of the calls is refused, the end drops them all and fails. */
TSR_API tsr_status tsr_coalesce_begin(tsr_group *group);
TSR_API tsr_status tsr_coalesce_end(tsr_group *group);

TSR_END_DECLS

#endif
