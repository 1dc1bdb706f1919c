/* The catalog of a checkpoint that has been opened or is being written: its files, and where each
 * tensor lies in them. */
#ifndef TSRI_CHECKPOINT_CATALOG_H
#define TSRI_CHECKPOINT_CATALOG_H

#include <sys/stat.h>

#include <tessera/checkpoint.h>

#include "base/arena.h"
#include "base/table.h"
#include "checkpoint/storage.h"

#define TSRI_SINGLE_FILE "model.safetensors"
#define TSRI_INDEX_FILE "model.safetensors.index.json"

enum {
    TSRI_MAX_HEADER_BYTES = 100000000, /* The format's own limit. An index has it too. */
    TSRI_MAX_NAMES = 1 << 20,
    TSRI_MAX_FILES = 99999,
    TSRI_FILE_NAME_BYTES = 64 /* Enough for any name that a save makes. */
};

typedef struct tsri_stored {
    tsr_stored_tensor listed;
    size_t index; /* In the catalog; for a tied name, that of the tensor which has the bytes. */
    size_t file;
    uint64_t offset; /* From the start of the file's data. */
    uint64_t checksum;
    tsr_scheme scheme; /* As the header records it, for a part of a quantised weight. */
    const struct tsri_stored_weight *owner; /* Or NULL. It is one that Tessera understands. */
    int role;                               /* In the owner: a tsri_role, a note or a view. */
} tsri_stored;

typedef struct tsri_stored_weight {
    tsr_stored_weight listed;
    size_t index; /* In the catalog; for a tied name, that of the weight which has the bytes. */
    tsri_naming naming;
    const tsri_stored *parts[TSRI_NOTE + 1]; /* By role; NULL if it has none. */
    size_t first_scale;   /* The catalog numbers the scales that cover whole matrices. */
    tsr_dtype made_from;  /* If it is being written: the type that it is quantised from, or none. */
    uint64_t source_rows; /* And unless 0, the rows in which its sources are read. */
} tsri_stored_weight;

typedef struct tsri_file {
    const char *name;
    size_t first; /* Its tensors are consecutive in the catalog, and in the order of their bytes. */
    size_t count;
    uint64_t data_start;
    uint64_t data_bytes;
    bool is_extra;
    struct stat seen; /* When the header was read. */
} tsri_file;

struct tsr_checkpoint {
    const char *path;   /* As the caller gave it. */
    const char *folder; /* For messages. */
    int directory;      /* The folder, or -1. */
    bool is_of_file;    /* The path names a file or an index, and not the folder. */
    bool verifies;
    const char *values;

    tsri_file *files;
    size_t file_count;
    size_t file_capacity;
    tsri_stored **tensors; /* The first `stored_count` have bytes, and the rest are tied names. */
    size_t stored_count;
    size_t name_count;
    size_t name_capacity;
    tsri_table names;
    tsri_stored_weight **weights; /* Tied names come last here too. */
    size_t weight_count;
    size_t weight_capacity;
    size_t scale_count;
    tsri_table weight_names;
    tsri_arena arena;
};

/* An empty catalog, for tsr_checkpoint_close(). */
tsr_status tsri_catalog_create(const char *folder, tsr_checkpoint **out);

/* A copy that lives as long as the catalog; NULL on failure. */
const char *tsri_catalog_text(tsr_checkpoint *catalog, const char *text);

tsr_status tsri_catalog_add_file(tsr_checkpoint *catalog, const char *name, bool is_extra);

/* Appends a tensor to the data of the last file. Refuses a name that is taken. */
tsr_status tsri_catalog_add_tensor(tsr_checkpoint *catalog, const tsr_tensor_info *info,
                                   uint64_t bytes, tsri_stored **out);

/* Ties come after all the tensors. */
tsr_status tsri_catalog_add_tie(tsr_checkpoint *catalog, const char *name,
                                const tsri_stored *original);

const tsri_stored *tsri_catalog_find(const tsr_checkpoint *catalog, const char *name);

/* Covers the names, types, shapes and checksums, and which file has each. */
uint64_t tsri_catalog_hash(const tsr_checkpoint *catalog);

/* Puts a tensor's file and name before this thread's message. */
tsr_status tsri_catalog_blame(const tsr_checkpoint *catalog, const tsri_stored *tensor,
                              tsr_status status);

/* The name of extra file `index`, from 0, of a save. */
void tsri_extra_file_name(uint64_t save, size_t index, size_t count,
                          char name[TSRI_FILE_NAME_BYTES]);

#endif
