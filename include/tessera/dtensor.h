/** @file
 * Distributed tensors: a layout, a dtype and this rank's row-major local tensor.
 *
 * A tensor owns its local buffer, which comes from tsr_buffer_alloc(). A rank outside the mesh
 * has a tensor too, with nothing in it.
 *
 * A tensor is in host memory, or in CUDA memory with a stream. Every `full` and `local` below is in
 * the tensor's memory. With CUDA, calls return once their work is on the stream, and cannot be
 * captured in a graph.
 */
#ifndef TESSERA_DTENSOR_H
#define TESSERA_DTENSOR_H

#include <tessera/reshard.h>

TSR_BEGIN_DECLS

typedef struct tsr_dtensor tsr_dtensor;

/** Collective over the mesh, though no data passes between ranks: each rank gives the same whole
 * tensor and keeps its own part. Under Partial, the terms reduce to that value. */
TSR_API tsr_status tsr_dtensor_from_full(tsr_context *context, const tsr_layout *layout,
                                         tsr_dtype dtype, const void *full, tsr_dtensor **out);

/** Copies this rank's local tensor.
 * @param local_shape Its extents, which are checked against the layout's; NULL to trust it. */
TSR_API tsr_status tsr_dtensor_from_local(tsr_context *context, const tsr_layout *layout,
                                          tsr_dtype dtype, const int64_t *local_shape,
                                          const void *local, tsr_dtensor **out);

typedef struct tsr_dtensor_opts {
    size_t struct_size;
    /** The cudaStream_t for all work on the tensor. It must outlive the tensor, and is ignored for
     * host memory. */
    void *stream;
    tsr_memory memory;       /**< Where the tensor is. All ranks give the same. */
    int32_t partial_on_zero; /**< As in tsr_plan_opts, for it and the tensors resharded from it. */
} tsr_dtensor_opts;

#define TSR_DTENSOR_OPTS_INIT TSR_STRUCT_INIT(tsr_dtensor_opts)

/** As tsr_dtensor_from_full() and tsr_dtensor_from_local(), with options such as CUDA memory. */
TSR_API tsr_status tsr_dtensor_from_full_with(tsr_context *context, const tsr_layout *layout,
                                              tsr_dtype dtype, const void *full,
                                              const tsr_dtensor_opts *opts, tsr_dtensor **out);
TSR_API tsr_status tsr_dtensor_from_local_with(tsr_context *context, const tsr_layout *layout,
                                               tsr_dtype dtype, const int64_t *local_shape,
                                               const void *local, const tsr_dtensor_opts *opts,
                                               tsr_dtensor **out);

/** For a CUDA tensor, first waits for the context's moves, for no longer than its timeout. */
TSR_API void tsr_dtensor_destroy(tsr_dtensor *tensor);

/** Lives as long as the tensor. */
TSR_API const tsr_layout *tsr_dtensor_layout(const tsr_dtensor *tensor);

TSR_API tsr_dtype tsr_dtensor_dtype(const tsr_dtensor *tensor);

/** The local tensor, to read or write in place; NULL if it is empty. */
TSR_API void *tsr_dtensor_local(const tsr_dtensor *tensor);

/** The number of elements in the local tensor. */
TSR_API int64_t tsr_dtensor_local_count(const tsr_dtensor *tensor);

/** Collective over both meshes. Makes a new tensor with the same value, memory and stream, in
 * another layout. */
TSR_API tsr_status tsr_dtensor_reshard(const tsr_dtensor *tensor, const tsr_layout *layout,
                                       tsr_dtensor **out);

/** Collective over the mesh. Writes the whole tensor, row-major, on each of its ranks. */
TSR_API tsr_status tsr_dtensor_full(const tsr_dtensor *tensor, void *full);

TSR_END_DECLS

#endif
