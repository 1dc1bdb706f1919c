/* The JSON of a checkpoint: the header of a safetensors file, and the index of a folder. */
#ifndef TSRI_CHECKPOINT_HEADER_H
#define TSRI_CHECKPOINT_HEADER_H

#include "base/text.h"
#include "checkpoint/catalog.h"

#define TSRI_METADATA "__metadata__"
#define TSRI_KEY_PREFIX "tessera."

enum {
    TSRI_LENGTH_BYTES = 8, /* Of the number that a file starts with. */
    TSRI_HEX_DIGITS = 16
};

/* safetensors' name for a type; NULL if it has none. */
const char *tsri_stored_dtype_name(tsr_dtype dtype);

/* What a header says of the save that wrote it. All zeros for another writer's. */
typedef struct tsri_origin {
    bool is_ours;
    uint64_t save;
    uint64_t model_files;
    tsri_text extra; /* A list: the first tensor of each extra file, or "" if it has none. */
    size_t extra_files;
} tsri_origin;

/* Adds the tensors of the catalog's last file, given its header, which this overwrites, and the
 * length of its data. Appends to the list `ties` each tied name and then its tensor's. Release
 * `origin->extra` even after a failure. */
tsr_status tsri_header_parse(tsr_checkpoint *catalog, char *text, size_t bytes, uint64_t data_bytes,
                             tsri_origin *origin, tsri_text *ties);

/* What file `index` starts with. Its length does not depend on `save` or on the checksums. */
tsr_status tsri_header_print(const tsr_checkpoint *catalog, size_t index, uint64_t save,
                             tsri_text *out);

typedef struct tsri_index {
    tsri_text entries; /* A list: each tensor's name, and then its file's. */
    tsri_text files;   /* A list: each file's name once, and then that of its first tensor. */
    bool has_total;
    uint64_t total_size;
} tsri_index;

/* Refuses a file that lies outside the folder. Finish the index even after a failure. */
tsr_status tsri_index_parse(const char *text, size_t bytes, const char *path, tsri_index *out);
void tsri_index_finish(tsri_index *index);

/* `staging` is NULL for the files' own names, or the directory in which they are numbered. */
void tsri_index_print(const tsr_checkpoint *catalog, const char *staging, tsri_text *out);

#endif
