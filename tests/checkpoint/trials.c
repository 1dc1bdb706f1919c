#include "checkpoint/trials.h"

#include <string.h>

#include <tessera/checkpoint.h>
#include <tessera/collective.h>

#include "base/status.h"
#include "support/directory.h"

enum {
    IS_CAPPED = 1,
    IN_BACKGROUND = 2,
    CONVERTS = 4,
    QUANTIZES_EARLY = 8,
    LEAST_LIMIT = 64 << 10,
    MOST_TENSORS = 4
};

typedef struct files {
    const trial_rank *rank;
    int choices;
    test_path folder;
    tsr_tensor_traits traits[MOST_TENSORS];
    size_t limit;
    tsr_scheme
        early; /* If it has a kind, the files are mapped and quantised as they are written. */
} files;

static tsr_status hear_first(const trial_rank *rank, void *data, size_t bytes)
{
    tsr_group *all;
    TSRI_TRY(tsr_context_group(rank->context, NULL, TSR_ALL_AXES, &all));
    return tsr_broadcast(all, data, data, bytes, TSR_U8, 0, NULL);
}

/* Takes the limit that a refusal says would do. */
static bool is_raised(files *f, tsr_status status)
{
    const char *figure = strrchr(tsr_last_error(), ';');
    if (status == TSR_OK || !figure || !strstr(figure, "would do"))
        return false;
    const size_t old = f->limit;
    f->limit = strtoull(figure + 1, NULL, 10);
    return f->limit > old;
}

static tsr_status save(const files *f, const tsr_mapping *mapping, size_t count,
                       const tsr_named_tensor *tensors)
{
    tsr_mapping *inverse;
    TSRI_TRY(tsr_mapping_inverse(mapping, &inverse));
    tsr_save_opts opts = {sizeof opts,     f->traits, inverse,
                          f->rank->stream, f->limit,  .max_file_bytes = 4096};
    opts.quantize = f->choices & CONVERTS ? opts.quantize : f->early;
    tsr_context *context = f->rank->context;
    tsr_save *started = NULL;
    tsr_status status =
        f->choices & IN_BACKGROUND
            ? tsr_save_start(context, f->folder.text, count, tensors, &opts, &started)
            : tsr_checkpoint_save(context, f->folder.text, count, tensors, &opts);
    status = started ? tsr_save_wait(started) : status;
    tsr_save_destroy(started);
    tsr_mapping_destroy(inverse);
    return status;
}

static tsr_status convert(const files *f, const tsr_mapping *mapping)
{
    tsr_checkpoint *checkpoint = NULL;
    tsr_status status = TSR_OK;
    const tsr_convert_opts opts = {sizeof opts, mapping, f->limit, .quantize = f->early};
    if (tsr_context_rank(f->rank->context) == 0 &&
        (status = tsr_checkpoint_open(f->folder.text, NULL, &checkpoint)) == TSR_OK)
        status = tsr_checkpoint_convert(checkpoint, f->folder.text, &opts);
    tsr_checkpoint_close(checkpoint);
    struct {
        tsr_status status;
        char message[TSRI_MESSAGE_BYTES];
    } first = {.status = status};
    (void)snprintf(first.message, sizeof first.message, "%s", tsr_last_error());
    TSRI_TRY(hear_first(f->rank, &first, sizeof first));
    return first.status == TSR_OK ? TSR_OK : tsr_fail(first.status, "%s", first.message);
}

static tsr_status load(const files *f, const tsr_mapping *mapping, const tsr_named_tensor *target)
{
    tsr_checkpoint *checkpoint;
    const tsr_load_opts opts = {sizeof opts, f->traits, mapping, f->rank->stream,
                                .scratch_limit = f->limit};
    tsr_status status = tsr_checkpoint_open(f->folder.text, NULL, &checkpoint);
    status = status == TSR_OK ? tsr_checkpoint_load(f->rank->context, checkpoint, 1, target, &opts)
                              : tsr_context_decline(f->rank->context, status);
    if (status == TSR_OK)
        status = tsr_checkpoint_verify(checkpoint, NULL, NULL);
    tsr_checkpoint_close(checkpoint);
    return status;
}

/* Whether the option `quantize` would make the target as a sync does. */
static bool can_be_chosen(const tsr_named_tensor *source, const tsr_named_tensor *target)
{
    const tsr_quantization *q = target->quantization;
    if (!q || source->quantization || tsr_layout_ndim(target->layout) != 2)
        return false;
    int64_t shape[2];
    (void)tsr_scheme_weight_shape(&q->scheme, 2, tsr_layout_shape(target->layout), shape);
    return (q->scheme.kind != TSR_SCHEME_NVFP4 || q->global_scale) &&
           (q->scheme.kind < TSR_SCHEME_MXFP8 || shape[1] % q->scheme.block[1] == 0);
}

static tsr_status run(files *f, const tsr_mapping *mapping, size_t count,
                      const tsr_named_tensor *tensors)
{
    const tsr_named_tensor *target = &tensors[count];
    const bool converts = f->choices & CONVERTS;
    const bool is_carried =
        tensors->quantization && target->quantization &&
        !memcmp(&tensors->quantization->scheme, &target->quantization->scheme, sizeof(tsr_scheme));
    if (f->choices & QUANTIZES_EARLY && can_be_chosen(tensors, target))
        f->early = target->quantization->scheme;
    const tsr_mapping *first = f->early.kind || (converts && is_carried) ? mapping : NULL;
    tsr_status status;
    while (is_raised(f, status = save(f, converts ? NULL : first, count, tensors)))
        continue;
    TSRI_TRY(status);
    while (converts && is_raised(f, status = convert(f, first)))
        continue;
    TSRI_TRY(status);
    while (is_raised(f, status = load(f, first ? NULL : mapping, target)))
        continue;
    return status;
}

tsr_status try_through_files(const trial_rank *rank, const tsr_mapping *mapping, size_t count,
                             const local_weight *weights, const tsr_named_tensor *tensors,
                             int choices)
{
    const bool is_first = tsr_context_rank(rank->context) == 0;
    files f = {rank, choices, .limit = choices & IS_CAPPED ? LEAST_LIMIT : 0};
    for (size_t i = 0; i < MOST_TENSORS; i++)
        f.traits[i].memory = rank->memory->kind;
    if (is_first)
        f.folder = test_make_directory();
    tsr_status status = hear_first(rank, &f.folder, sizeof f.folder);
    if (status == TSR_OK)
        status = run(&f, mapping, count, tensors);
    for (size_t i = 0; i <= count && status == TSR_OK; i++)
        status = check_weight(rank, &weights[i]);
    status = status == TSR_OK ? tsr_context_barrier(rank->context) : status;
    if (is_first)
        test_remove_directory(f.folder.text);
    return status;
}
