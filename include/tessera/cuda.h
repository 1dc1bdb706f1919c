/** @file
 * CUDA buffers and NCCL. Link tessera::cuda; docs/gpu.md has the rules. Every call fails
 * with TSR_ERR_UNSUPPORTED if libtessera is not of exactly this library's version.
 *
 * A context belongs to one device, which must be current whenever the context is given CUDA
 * buffers or is destroyed.
 */
#ifndef TESSERA_CUDA_H
#define TESSERA_CUDA_H

#include <tessera/context.h>

TSR_BEGIN_DECLS

struct ncclComm; /* An ncclComm_t points to one. */

/** How device buffers reach other ranks. */
typedef enum tsr_cuda_transport {
    /** Threads read each other's buffers if their devices can. Otherwise NCCL, or staging in a
     * build without NCCL. */
    TSR_CUDA_AUTO = 0,
    TSR_CUDA_NCCL = 1, /**< Needs a device for each rank. */
    /** The context's own transport, such as MPI, through pinned host memory. */
    TSR_CUDA_STAGED = 2
} tsr_cuda_transport;

/** All ranks give the same options. */
typedef struct tsr_cuda_opts {
    size_t struct_size;
    /** The caller's communicator, with the context's ranks; NULL for Tessera to make one. The
     * variable outlives the context, and several contexts may share it, one call at a time.
     *
     * A context that fails sets the variable to NULL and aborts the communicator. Its watchdog
     * thread may do so whenever a run is on a stream, but the handle is freed only in the context's
     * next call. An owner who wants to end the communicator first exchanges the variable with NULL,
     * atomically and while no call of the contexts runs, and aborts the old value unless it is
     * NULL. The contexts then fail at their next use of the device. */
    struct ncclComm **nccl_comm;
    /** With `ipc`, how much tsr_buffer_alloc() can give that peers read in place; 0 for 256 MiB. */
    size_t ipc_heap_bytes;
    tsr_cuda_transport transport;
    /** Nonzero: the processes of a node read each other's memory over CUDA IPC. Experimental. */
    int32_t ipc;
    /** Nonzero: deal a host's ranks out among its devices, and make this rank's current. */
    int32_t choose_device;
    int32_t reserved; /**< Zero. */
} tsr_cuda_opts;

#define TSR_CUDA_OPTS_INIT TSR_STRUCT_INIT(tsr_cuda_opts)

/** Collective over all ranks: lets the context move buffers on the current device. If one rank
 * fails, all do, and the context still moves host buffers unless tsr_context_status() says not.
 * @retval TSR_ERR_UNSUPPORTED There is no driver or device, or no way to reach the other ranks. */
TSR_API tsr_status tsr_context_enable_cuda(tsr_context *context, const tsr_cuda_opts *opts);

/** Collective: a context for CUDA buffers over `cuda_opts->nccl_comm` alone, whose ranks become
 * the context's. Host buffers move only within a host. */
TSR_API tsr_status tsr_context_create_nccl(const tsr_cuda_opts *cuda_opts,
                                           const tsr_context_opts *opts, tsr_context **out);

/** Waits for a cudaStream_t, and reports any failure of the runs on it. cudaStreamSynchronize()
 * would report none. Use it after tsr_reshard() and after launching a CUDA graph. */
TSR_API tsr_status tsr_context_wait_stream(tsr_context *context, void *stream);

TSR_END_DECLS

#endif
