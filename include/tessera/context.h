/** @file
 * Contexts: one rank's connection to the others.
 *
 * A collective call that the ranks refuse by a vote has moved no data, and the context stays
 * usable. TSR_ERR_TIMEOUT, and any failure or mismatch that is found in another way, *fail* the
 * context: it refuses new work with the same message and is fit only to be destroyed.
 * tsr_context_status() tells the two apart.
 *
 * Order. Work that is in flight waits in queues. Each queue runs in the order of starting, and
 * ranks must start the work that they share in one queue in the same order.
 * - The *ordered queue* has all blocking calls, all work on a GPU, and the runs of executors that
 *   are not `independent`.
 * - Each set of ranks has a *lane*, for its collective requests and its independent runs.
 * - Each direction between two ranks has a lane, for its requests to send or receive. A blocking
 *   transfer waits for that lane's requests. A coalesced batch starts once it is first in every
 *   lane that it uses.
 *
 * No queue waits for another, and ranks may differ in how they interleave them. Every call that
 * waits or tests advances them all.
 *
 * A context belongs to the process that made it. In a child of fork(), destroying it or its
 * executors and freeing its buffers do nothing, and calls that would use it give TSR_ERR_INVALID.
 */
#ifndef TESSERA_CONTEXT_H
#define TESSERA_CONTEXT_H

#include <tessera/base.h>

TSR_BEGIN_DECLS

#define TSR_DEFAULT_TIMEOUT_SECONDS 600
#define TSR_NOTICE_BYTES 1024

typedef struct tsr_context tsr_context;

typedef enum tsr_memory {
    TSR_MEMORY_HOST = 0,
    TSR_MEMORY_CUDA = 1,  /**< Needs a context set up by <tessera/cuda.h>. */
    TSR_MEMORY_PINNED = 2 /**< Host memory that a device can reach; asked only of allocators. */
} tsr_memory;

/** All ranks give the same `max_message_bytes`, `no_peer_memory` and `ranks_per_node`. */
typedef struct tsr_context_opts {
    size_t struct_size;
    double timeout_seconds;   /**< Longest wait without progress; 0 for the default. */
    size_t max_message_bytes; /**< Longer messages of data are split; 0 for the limit, 1 GiB. */
    int32_t plan_cache_size;  /**< Plans that tsr_reshard() keeps; 0 for 64. */
    int32_t no_peer_memory;   /**< Nonzero: processes on one host use the transport too. */
    int32_t ranks_per_node;   /**< Nonzero: split each host into nodes of rank / ranks_per_node. */
    int32_t trace_entries;    /**< Size of the flight recorder's ring; 0 for 2048. */
    const char *trace_dir;    /**< Where the flight recorder is dumped on failure; or NULL. */
    /** Allocates and releases scratch, aligned to 16 bytes; both NULL for Tessera's own. `allocate`
     * fails by returning NULL. Ranks that are threads call these at the same time. */
    void *(*allocate)(void *user, tsr_memory memory, size_t bytes);
    void (*release)(void *user, tsr_memory memory, void *pointer);
    void *allocator_user;
    /** Optional: asked about every 50 ms by a thread that is waiting. If it fails, through
     * tsr_fail(), the context is aborted with its message. */
    tsr_status (*check_interrupt)(void *user);
    void *interrupt_user;
    /** Nonzero: a thread advances host runs and requests between calls, and sleeps while none is in
     * flight. It calls the transport and `release`, but never while another thread does so for this
     * context. The option is refused if the transport's `check_thread` refuses that thread, as
     * MPI's does below MPI_THREAD_SERIALIZED. Ranks may set it differently. */
    int32_t progress_thread;
    int32_t reserved; /**< Zero. */
} tsr_context_opts;

#define TSR_CONTEXT_OPTS_INIT TSR_STRUCT_INIT(tsr_context_opts)

/** Makes the contexts of `size` ranks, at most 1,024, that are threads of this process.
 * @param out Receives `size` contexts in rank order; each is destroyed on its own. */
TSR_API tsr_status tsr_context_create_threads(int size, const tsr_context_opts *opts,
                                              tsr_context **out);

typedef tsr_status (*tsr_rank_main)(tsr_context *context, void *user);

/** Runs `rank_main` on `size` new threads, each with its own context, and joins them. A rank that
 * fails aborts its context. Returns the first failure, with its message. */
TSR_API tsr_status tsr_launch_threads(int size, const tsr_context_opts *opts,
                                      tsr_rank_main rank_main, void *user);

/** A caller's way to reach the other ranks. Callbacks fail through tsr_fail().
 *
 * With `all_gather` alone, host data moves only between ranks on one host. With `send`,
 * `receive` and `test` it moves anywhere, and `all_gather` is not needed. Messages are host
 * memory; those with the same two ranks and tag match in order and have equal lengths.
 *
 * A failure of `send`, `receive` or `test` promises that the message's memory will not be touched
 * again. A transport that cannot promise that calls tsr_context_abort(), and succeeds. */
typedef struct tsr_transport {
    size_t struct_size;
    int32_t rank;
    int32_t size;
    void *user;
    /** Blocking: `all` receives `bytes` from each rank, in rank order. */
    tsr_status (*all_gather)(void *user, const void *mine, size_t bytes, void *all);
    /** These start a transfer without waiting for the peer. Tags are below 32768. */
    tsr_status (*send)(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request);
    tsr_status (*receive)(void *user, int peer, int tag, void *data, size_t bytes, void **request);
    /** Makes progress. A request that is done or has failed is not passed again. */
    tsr_status (*test)(void *user, void *request, bool *done);
    /** Optional: gives up a request. Returns whether its memory will never be touched again. */
    bool (*cancel)(void *user, void *request);
    /** Optional: called once, when the context is destroyed or could not be created, provided that
     * `struct_size` is valid. */
    void (*close)(void *user);
    /** Optional: fails if the calling thread may not use the transport. It is asked before each
     * call that would use it. If it fails, that call is refused and has done nothing. */
    tsr_status (*check_thread)(void *user);
    /** Optional, as a pair. Through notices, ranks that share no memory learn of a failure at once,
     * and find the rank that holds up a wait. Without notices they time out, and name the rank that
     * they were waiting for.
     *
     * A notice is TSR_NOTICE_BYTES long, travels apart from messages, and may be lost or never
     * taken. None is sent before a failure or a timeout. Neither call waits. `send_notice` copies
     * the notice. `take_notice` gives one from any rank, or returns false if there is none. */
    void (*send_notice)(void *user, int peer, const void *notice);
    bool (*take_notice)(void *user, void *notice);
} tsr_transport;

#define TSR_TRANSPORT_INIT TSR_STRUCT_INIT(tsr_transport)

/** Collective over all ranks. Processes on one host find each other and share memory. */
TSR_API tsr_status tsr_context_create(const tsr_transport *transport, const tsr_context_opts *opts,
                                      tsr_context **out);

/** Local; waits for no peer, except briefly with CUDA or after `check_once`. Destroy its executors,
 * syncs and tensors first. Frees its allocations. */
TSR_API void tsr_context_destroy(tsr_context *context);

/** Fails the context. Ranks that wait for this one get `reason` if they share memory with it or the
 * transport has notices, as MPI's has. Other ranks time out. Any thread may call this, and a thread
 * that is waiting in the context then gets TSR_ERR_PEER. It returns once the work in flight is
 * given up, or at once if it is called from one of the context's callbacks. */
TSR_API void tsr_context_abort(tsr_context *context, const char *reason);

/** TSR_OK while the context is usable; else the failure that ended it, with its message. */
TSR_API tsr_status tsr_context_status(const tsr_context *context);

TSR_API int tsr_context_rank(const tsr_context *context);
TSR_API int tsr_context_size(const tsr_context *context);

/** The node of each rank. */
TSR_API const int *tsr_context_nodes(const tsr_context *context);

/** How data in one kind of memory goes between this rank and another. */
typedef struct tsr_path {
    size_t struct_size;
    /** "local", "threads", "shared_memory" or "transport" for host memory; "local", "events",
     * "ipc", "nccl" or "staged" for CUDA; or "none" if the rank cannot be reached. Static. */
    const char *name;
    int32_t fallback; /**< Nonzero: a faster way failed, though no option ruled it out. */
    char reason[252]; /**< Why this path was chosen, as a message for people. */
} tsr_path;

#define TSR_PATH_INIT TSR_STRUCT_INIT(tsr_path)

/** Says which path data takes to `rank`, and why. Works on a failed context too.
 * @param path Starts as TSR_PATH_INIT. */
TSR_API tsr_status tsr_context_path(const tsr_context *context, tsr_memory memory, int rank,
                                    tsr_path *path);

/** Collective over all ranks: tsr_barrier() with no need for a group. */
TSR_API tsr_status tsr_context_barrier(tsr_context *context);

/** Collective over all ranks. A rank that has failed before it could call tsr_sync_create(),
 * tsr_checkpoint_load(), tsr_checkpoint_save() or tsr_save_start() calls this instead. The others
 * then get TSR_ERR_PEER with this thread's last message, and the context stays usable. Returns
 * `failure`, with the message unchanged. For a move, see tsr_reshard_decline(). */
TSR_API tsr_status tsr_context_decline(tsr_context *context, tsr_status failure);

/** Allocates a buffer that ranks on the same host read in place. Aligned to 64 bytes; zero bytes
 * give NULL. It lives until tsr_buffer_free(), or as long as the context. Where a limit leaves no
 * room in shared memory the buffer is private, and tsr_context_path() says so. */
TSR_API tsr_status tsr_buffer_alloc(tsr_context *context, tsr_memory memory, size_t bytes,
                                    void **out);

/** Accepts NULL. No run may still be using the buffer. */
TSR_API tsr_status tsr_buffer_free(tsr_context *context, tsr_memory memory, void *buffer);

/** Writes `directory`/rank_N.json, and `directory`/torch/rank_N for PyTorch's analyser. Works on a
 * failed context too. Makes the directories, and replaces each file whole or not at all.
 * @param directory NULL for the context's `trace_dir`. */
TSR_API tsr_status tsr_context_dump_trace(const tsr_context *context, const char *directory);

TSR_END_DECLS

#endif
