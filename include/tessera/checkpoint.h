/** @file
 * Checkpoints: Hugging Face safetensors folders, saved and loaded under any layout. The manual has
 * the format, the guarantees and the limits.
 *
 * A save or a load is collective over all the context's ranks. Each rank gives the whole list of
 * tensors, in the same order and by the whole model's names. A layout's mesh says which ranks hold
 * its tensor. If one rank fails, the others get TSR_ERR_PEER with its message, and the context
 * stays usable; see also tsr_context_decline(). A damaged checkpoint gives TSR_ERR_INVALID, and one
 * that cannot be read or written gives TSR_ERR_SYSTEM.
 *
 * An *extra* tensor is no part of the model, as an optimiser's state is not. It is stored in files
 * that other readers of the folder do not open.
 */
#ifndef TESSERA_CHECKPOINT_H
#define TESSERA_CHECKPOINT_H

#include <tessera/mapping.h>

TSR_BEGIN_DECLS

/** A checkpoint whose headers have been read. It holds the folder open, but none of the files. */
typedef struct tsr_checkpoint tsr_checkpoint;

typedef struct tsr_checkpoint_opts {
    size_t struct_size;
    /** Nonzero: checksums are ignored, here and in every call that takes the checkpoint. */
    int32_t no_verify;
    int32_t reserved; /**< Zero. */
} tsr_checkpoint_opts;

#define TSR_CHECKPOINT_OPTS_INIT TSR_STRUCT_INIT(tsr_checkpoint_opts)

/** Reads the headers, and checks them and the length of each file.
 * @param path A folder, a safetensors file or an index. Only a folder gives extra tensors. */
TSR_API tsr_status tsr_checkpoint_open(const char *path, const tsr_checkpoint_opts *opts,
                                       tsr_checkpoint **out);

TSR_API void tsr_checkpoint_close(tsr_checkpoint *checkpoint);

/** A quantised weight, which is stored as several tensors. Open. */
typedef struct tsr_stored_weight {
    /** The name and shape by which a load asks for the weight, and the dtype of its values. */
    tsr_tensor_info info;
    tsr_scheme scheme;
    /** NULL, or the reason that Tessera cannot dequantise the weight. Its scheme and shape are then
     * unknown. */
    const char *refusal;
} tsr_stored_weight;

/** A tensor as a checkpoint lists it. Open. */
typedef struct tsr_stored_tensor {
    /** A tensor of a type that Tessera lacks, such as F6, has TSR_DTYPE_NONE and no shape. */
    tsr_tensor_info info;
    const char *file;    /**< The path of its file, relative to the folder. */
    const char *tied_to; /**< The tensor whose bytes this name shares, or NULL. */
    uint64_t bytes;
    int32_t is_extra;
    int32_t has_checksum;
    /** The quantised weight whose values this tensor holds, or NULL. */
    const tsr_stored_weight *weight;
} tsr_stored_tensor;

/** Tensors are listed file by file, and tied names come last. */
TSR_API size_t tsr_checkpoint_tensor_count(const tsr_checkpoint *checkpoint);
TSR_API const tsr_stored_tensor *tsr_checkpoint_tensor(const tsr_checkpoint *checkpoint,
                                                       size_t index);

/** NULL if there is no such name. */
TSR_API const tsr_stored_tensor *tsr_checkpoint_find(const tsr_checkpoint *checkpoint,
                                                     const char *name);

/** The `extra_text` that the checkpoint was saved with, or NULL. */
TSR_API const char *tsr_checkpoint_extra_text(const tsr_checkpoint *checkpoint);

/** Gives the text of a config.json whose `quantization_config` describes the checkpoint's weights.
 * If no weight is quantised, it has no such key. Release `out` with tsr_text_free().
 * @param config The text of the model's config.json, whose other keys are kept; "{}" will do.
 * @retval TSR_ERR_UNSUPPORTED No single `quantization_config` can describe the weights. */
TSR_API tsr_status tsr_checkpoint_config(const tsr_checkpoint *checkpoint, const char *config,
                                         char **out);

/** What a save or a load needs to know about a tensor besides its layout. All zeros means a tensor
 * of the model, in host memory. All ranks give the same. Closed. */
typedef struct tsr_tensor_traits {
    tsr_memory memory;
    /** Nonzero: it is saved as an extra tensor, and is neither mapped nor cast. A load ignores this
     * field. */
    int32_t is_extra;
    /** NULL, or the name of an untied tensor in the list that shares this one's memory. A save
     * stores the two once. A load fills only the first of them that the checkpoint has, and tries
     * the untied one first. */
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

/** Collective. Fills the tensors, and casts, quantises or dequantises as each one needs. A stored
 * byte is read by at most one rank of a node, unless it is quantised on the way. The call returns
 * when the tensors are written, also on a device.
 *
 * Names and shapes are checked before any tensor is touched. If damaged data is found after that,
 * the tensors may hold anything. */
TSR_API tsr_status tsr_checkpoint_load(tsr_context *context, const tsr_checkpoint *checkpoint,
                                       size_t count, const tsr_named_tensor *tensors,
                                       const tsr_load_opts *opts);

/** All ranks give the same options, apart from `stream`. */
typedef struct tsr_save_opts {
    size_t struct_size;
    const tsr_tensor_traits *traits; /**< One per tensor; NULL if all are zeros. */
    const tsr_mapping *mapping;      /**< The one that a load takes. A save applies its inverse. */
    void *stream;                    /**< A cudaStream_t; ignored for host buffers. */
    size_t scratch_limit;            /**< Hard cap on each rank's scratch bytes; 0 for none. */
    /** The most data in a file of several tensors. The default is an eighth of the checkpoint, but
     * at least 512 MiB and at most 5 GB. */
    uint64_t max_file_bytes;
    /** UTF-8 text, such as JSON, to store with the extra tensors; or NULL. Rank 0's is stored. */
    const char *extra_text;
    /** The type in which to store the model's floats of 16 bits or more. With TSR_DTYPE_NONE each
     * keeps its own. */
    tsr_dtype dtype;
    int32_t reserved; /**< Zero. */
    /** The scheme in which to store the matrices of the model's linear layers; all zeros for none.
     * A tensor that is already quantised is stored as it is. */
    tsr_scheme quantize;
    /** The tensors or modules that `quantize` leaves out, as shell patterns of stored names with
     * commas between them; or NULL. */
    const char *unquantized;
} tsr_save_opts;

#define TSR_SAVE_OPTS_INIT TSR_STRUCT_INIT(tsr_save_opts)

/** Collective. Writes the tensors into `folder`, which all ranks must share and which is made if it
 * does not exist. The new checkpoint is flushed to storage, and replaces an earlier one whole or
 * not at all. Other files in the folder are kept. */
TSR_API tsr_status tsr_checkpoint_save(tsr_context *context, const char *folder, size_t count,
                                       const tsr_named_tensor *tensors, const tsr_save_opts *opts);

/** A save that goes on in the background. */
typedef struct tsr_save tsr_save;

/** Collective. Saves as tsr_checkpoint_save() does, but returns once each rank has copied the data
 * that it will write. The copy is in host memory, and does not count towards `scratch_limit`. The
 * tensors and the context may then be used again. A thread on each rank writes the copy, and the
 * checkpoint appears when the last rank is done, with no further call. */
TSR_API tsr_status tsr_save_start(tsr_context *context, const char *folder, size_t count,
                                  const tsr_named_tensor *tensors, const tsr_save_opts *opts,
                                  tsr_save **out);

/** Says whether this rank's thread has ended. Any thread may call it. Only tsr_save_wait() says
 * whether the save has succeeded, since that depends on all ranks. */
TSR_API tsr_status tsr_save_test(const tsr_save *save, bool *done);

/** Collective over the save's context. Waits until the checkpoint has appeared or the save has
 * failed. Until then, another save into the folder is refused. A second call is local, and gives
 * the same result. A thread that the transport refuses gets its error, and nothing is done. */
TSR_API tsr_status tsr_save_wait(tsr_save *save);

/** Waits for this rank's thread, and releases the save. The context may be destroyed first. Without
 * tsr_save_wait() the save still completes if it can, but no failure is reported. */
TSR_API void tsr_save_destroy(tsr_save *save);

/** Is told how many bytes are done, for a progress bar. It may end the call by failing, through
 * tsr_fail(). */
typedef tsr_status (*tsr_progress_report)(void *user, uint64_t done, uint64_t total);

/** Reads every tensor, and compares it with its checksum if it has one.
 * @param progress May be NULL. */
TSR_API tsr_status tsr_checkpoint_verify(const tsr_checkpoint *checkpoint,
                                         tsr_progress_report progress, void *user);

typedef struct tsr_convert_opts {
    size_t struct_size;
    const tsr_mapping *mapping; /**< From the checkpoint's names to the new ones; or NULL. */
    size_t scratch_limit;       /**< Cap on the buffers for tensors' data; 0 for 128 MiB. */
    uint64_t max_file_bytes;    /**< As in tsr_save_opts. */
    tsr_progress_report report_progress; /**< Optional. */
    void *progress_user;
    tsr_dtype dtype;     /**< As in tsr_save_opts. Without `quantize`, it also dequantises. */
    int32_t reserved;    /**< Zero. */
    tsr_scheme quantize; /**< As in tsr_save_opts, but weights of other schemes are requantised. */
    const char *unquantized; /**< As in tsr_save_opts. */
} tsr_convert_opts;

#define TSR_CONVERT_OPTS_INIT TSR_STRUCT_INIT(tsr_convert_opts)

/** Writes a converted copy of a checkpoint, with its ties, extra tensors and extra text. `folder`
 * may be the checkpoint's own. That is refused if only some of the files there were opened, since
 * the rest would be lost. */
TSR_API tsr_status tsr_checkpoint_convert(const tsr_checkpoint *checkpoint, const char *folder,
                                          const tsr_convert_opts *opts);

TSR_END_DECLS

#endif
