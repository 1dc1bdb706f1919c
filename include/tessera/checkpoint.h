/** @file
 * Checkpoints: Hugging Face safetensors folders, saved and loaded under any layout.
 * docs/checkpoints.md has the format, the guarantees and the limits, and
 * docs/quantized-checkpoints.md what becomes of quantised weights.
 *
 * A save or a load is collective over all the context's ranks. Each gives the whole list of
 * tensors, in one order and by the whole model's names; a layout's mesh says which ranks hold its
 * tensor. If one rank fails, all do: the others get TSR_ERR_PEER with its message, and the context
 * stays usable. A damaged checkpoint gives TSR_ERR_INVALID, and one that cannot be read or written
 * TSR_ERR_SYSTEM.
 */
#ifndef TESSERA_CHECKPOINT_H
#define TESSERA_CHECKPOINT_H

#include <tessera/mapping.h>

TSR_BEGIN_DECLS

/** The headers of a checkpoint. It keeps no file open, only the folder. */
typedef struct tsr_checkpoint tsr_checkpoint;

typedef struct tsr_checkpoint_opts {
    size_t struct_size;
    /** Nonzero: checksums are ignored, here and in every call that takes the checkpoint. */
    int32_t no_verify;
    int32_t reserved; /**< Zero. */
} tsr_checkpoint_opts;

#define TSR_CHECKPOINT_OPTS_INIT TSR_STRUCT_INIT(tsr_checkpoint_opts)

/** Reads and checks the headers, and the length of each file.
 * @param path A folder; or a safetensors file or an index, which gives no extra tensors. */
TSR_API tsr_status tsr_checkpoint_open(const char *path, const tsr_checkpoint_opts *opts,
                                       tsr_checkpoint **out);

TSR_API void tsr_checkpoint_close(tsr_checkpoint *checkpoint);

/** A quantised weight, which is stored as several tensors. Open. */
typedef struct tsr_stored_weight {
    tsr_tensor_info info; /**< The name and shape that a load asks for, and the values' dtype. */
    tsr_scheme scheme;
    /** NULL; or why Tessera cannot dequantise it, and then the scheme and the shape are unknown. */
    const char *refusal;
} tsr_stored_weight;

/** A name in a checkpoint. Open. */
typedef struct tsr_stored_tensor {
    /** A tensor that Tessera cannot hold, such as one of F6, has TSR_DTYPE_NONE and no shape. */
    tsr_tensor_info info;
    const char *file;    /**< From the folder. */
    const char *tied_to; /**< The tensor whose bytes this name shares, or NULL. */
    uint64_t bytes;
    int32_t is_extra;
    int32_t has_checksum;
    const tsr_stored_weight *weight; /**< The one whose values these are, or NULL. */
} tsr_stored_tensor;

/** Names are listed file by file, and tied ones last. */
TSR_API size_t tsr_checkpoint_tensor_count(const tsr_checkpoint *checkpoint);
TSR_API const tsr_stored_tensor *tsr_checkpoint_tensor(const tsr_checkpoint *checkpoint,
                                                       size_t index);

/** NULL if there is no such name. */
TSR_API const tsr_stored_tensor *tsr_checkpoint_find(const tsr_checkpoint *checkpoint,
                                                     const char *name);

/** The `values` of the save, or NULL. */
TSR_API const char *tsr_checkpoint_values(const tsr_checkpoint *checkpoint);

/** Gives the text of a config.json with the `quantization_config` that describes the checkpoint's
 * weights, or with none if none is quantised. Release `out` with tsr_text_free().
 * @param config The model's config.json, whose other keys are kept; "{}" will do.
 * @retval TSR_ERR_UNSUPPORTED No one `quantization_config` can describe the weights. */
TSR_API tsr_status tsr_checkpoint_config(const tsr_checkpoint *checkpoint, const char *config,
                                         char **out);

/** What a save or a load needs to know of a tensor besides its place. All zeros is a tensor of the
 * model, in host memory. All ranks give the same. Closed. */
typedef struct tsr_tensor_traits {
    tsr_memory memory;
    /** Nonzero: it is no part of the model, as an optimiser's state is not. It is saved where other
     * readers do not look, and is neither mapped nor cast. A load ignores this field. */
    int32_t is_extra;
    /** NULL, or the name of an untied tensor in the list that this one is an alias of. A save
     * stores them once. A load fills only one of them: the first that the checkpoint has, starting
     * with the untied one. */
    const char *tied_to;
} tsr_tensor_traits;

typedef struct tsr_load_opts {
    size_t struct_size;
    const tsr_tensor_traits *traits; /**< One per tensor; NULL if all are zeros. */
    const tsr_mapping *mapping;      /**< From the checkpoint's names to the tensors'; or NULL. */
    void *stream;                    /**< A cudaStream_t; ignored for host buffers. */
    size_t scratch_limit;            /**< Hard cap on each rank's scratch bytes; 0 for none. */
    int32_t skip_missing; /**< Nonzero: a tensor that the checkpoint lacks is left as it is. */
    int32_t reserved;     /**< Zero. */
} tsr_load_opts;

#define TSR_LOAD_OPTS_INIT TSR_STRUCT_INIT(tsr_load_opts)

/** Collective. Fills the tensors, and casts, quantises or dequantises as each needs. Each stored
 * byte is read by at most one rank of a node, unless it is quantised on the way. It returns when
 * the tensors are written, on a device too.
 *
 * Names and shapes are checked before any tensor is touched. After damaged data is found, the
 * tensors may hold anything. */
TSR_API tsr_status tsr_checkpoint_load(tsr_context *context, const tsr_checkpoint *checkpoint,
                                       size_t count, const tsr_named_tensor *tensors,
                                       const tsr_load_opts *opts);

/** All ranks give the same options, apart from `stream`. */
typedef struct tsr_save_opts {
    size_t struct_size;
    const tsr_tensor_traits *traits; /**< One per tensor; NULL if all are zeros. */
    const tsr_mapping *mapping;      /**< As for a load: a save applies its inverse. */
    void *stream;                    /**< A cudaStream_t; ignored for host buffers. */
    size_t scratch_limit;            /**< Hard cap on each rank's scratch bytes; 0 for none. */
    /** The most data in a file, unless it has only one tensor; 0 for an eighth of it all, but at
     * least 512 MiB and at most 5 GB. */
    uint64_t max_file_bytes;
    /** UTF-8 text to keep with the extra tensors, such as JSON; or NULL. Rank 0's is stored. */
    const char *values;
    /** The type in which to store the model's floats of 16 bits or more; TSR_DTYPE_NONE for their
     * own. */
    tsr_dtype dtype;
    int32_t reserved; /**< Zero. */
    /** The scheme in which to store the matrices of the model's linear layers; all zeros for none.
     * A tensor that is given quantised is stored as it is. */
    tsr_scheme quantize;
    /** Tensors or modules that are not to be quantised: shell patterns of stored names, with commas
     * between; or NULL. */
    const char *keep;
} tsr_save_opts;

#define TSR_SAVE_OPTS_INIT TSR_STRUCT_INIT(tsr_save_opts)

/** Collective. Writes the tensors into `folder`, which it makes if need be and which all ranks
 * must share. The new checkpoint is synced, and takes the place of an earlier one whole or not at
 * all. Other files in the folder are kept. */
TSR_API tsr_status tsr_checkpoint_save(tsr_context *context, const char *folder, size_t count,
                                       const tsr_named_tensor *tensors, const tsr_save_opts *opts);

/** A save that goes on in the background. */
typedef struct tsr_save tsr_save;

/** Collective. Returns once each rank has a snapshot of its share of the writing, in host memory
 * that is outside `scratch_limit`. The tensors and the context are then free. A thread writes the
 * snapshot, and the checkpoint appears when the last rank is done, with no further call. */
TSR_API tsr_status tsr_save_start(tsr_context *context, const char *folder, size_t count,
                                  const tsr_named_tensor *tensors, const tsr_save_opts *opts,
                                  tsr_save **out);

/** Whether this rank's thread has ended, well or badly. Any thread may ask. */
TSR_API bool tsr_save_is_written(const tsr_save *save);

/** Collective on the save's context. Waits until the checkpoint has appeared or the save has
 * failed. Until then the folder takes no other save. A second call is local and answers alike. */
TSR_API tsr_status tsr_save_wait(tsr_save *save);

/** Local; it waits for this rank's thread, and may follow the context's destruction. Without
 * tsr_save_wait() the save still completes if it can, but no failure is reported. */
TSR_API void tsr_save_destroy(tsr_save *save);

/** Collective. Stands in for a load, a save or the start of one on a rank whose caller has already
 * failed, as in tsr_checkpoint_open(). The others get TSR_ERR_PEER with this thread's last message.
 * Returns `failure`, with the message unchanged. */
TSR_API tsr_status tsr_checkpoint_decline(tsr_context *context, tsr_status failure);

/** Told how many bytes are done. It may end the call by failing, through tsr_fail(). */
typedef tsr_status (*tsr_progress)(void *user, uint64_t done, uint64_t total);

/** Reads every tensor, and compares it with its checksum if it has one. `progress` may be NULL. */
TSR_API tsr_status tsr_checkpoint_verify(const tsr_checkpoint *checkpoint, tsr_progress progress,
                                         void *user);

typedef struct tsr_convert_opts {
    size_t struct_size;
    const tsr_mapping *mapping; /**< From the checkpoint's names to the new ones; or NULL. */
    size_t scratch_limit;       /**< Of the buffers for tensors' data; 0 for 128 MiB. */
    uint64_t max_file_bytes;    /**< As in tsr_save_opts. */
    tsr_progress progress;      /**< Optional. */
    void *progress_user;
    tsr_dtype dtype;     /**< As in tsr_save_opts. Without `quantize`, it also dequantises. */
    int32_t reserved;    /**< Zero. */
    tsr_scheme quantize; /**< As in tsr_save_opts, but weights of other schemes are requantised. */
    const char *keep;
} tsr_convert_opts;

#define TSR_CONVERT_OPTS_INIT TSR_STRUCT_INIT(tsr_convert_opts)

/** Saves a checkpoint anew, with its ties, extra tensors and values. `folder` may be its own,
 * unless only some of the files there were opened and the rest would be lost. */
TSR_API tsr_status tsr_checkpoint_convert(const tsr_checkpoint *checkpoint, const char *folder,
                                          const tsr_convert_opts *opts);

TSR_END_DECLS

#endif
