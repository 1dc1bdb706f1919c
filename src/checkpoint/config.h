/* What a folder's config.json says of its quantised weights. */
#ifndef TSRI_CHECKPOINT_CONFIG_H
#define TSRI_CHECKPOINT_CONFIG_H

#include "base/status.h"
#include "checkpoint/catalog.h"

#define TSRI_CONFIG_FILE "config.json"
#define TSRI_MODELOPT_FILE "hf_quant_config.json"
#define TSRI_CONFIG_KEY "quantization_config"

/* Heads config.json while a commit changes the scheme, so that other readers refuse it. */
#define TSRI_UNFINISHED_LINE                                                                       \
    "# Tessera was stopped as it replaced these weights. Save or convert them again.\n"

enum {
    TSRI_MOST_DECLARED = 32
};

typedef struct tsri_declared {
    tsr_scheme scheme; /* Not yet checked. */
    bool is_by_row;    /* An int4 scheme has one group in a row. */
    bool has_zero_points;
} tsri_declared;

/* A weight has whichever of the schemes its tensors fit. */
typedef struct tsri_config {
    bool is_quantized; /* It has a quantization_config. */
    bool is_fp8;       /* Its method is transformers' own. */
    int count;
    tsri_declared schemes[TSRI_MOST_DECLARED];
    char refusal[TSRI_MESSAGE_BYTES]; /* Why there are no more schemes, or "". */
} tsri_config;

bool tsri_config_is_unfinished(const char *text);

/* Python writes NaN and Infinity, which JSON lacks. This gives a copy, for free(), in which
 * fractions of the same lengths take their places, and spaces that of TSRI_UNFINISHED_LINE; or
 * NULL. */
char *tsri_config_as_json(const char *text, size_t bytes);

/* These fail only for lack of memory. What they cannot read becomes the refusal. */
tsr_status tsri_config_parse(const char *text, size_t bytes, const char *file, tsri_config *out);
tsr_status tsri_config_read(int directory, tsri_config *out);

#endif
