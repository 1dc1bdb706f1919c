#include "sync/trials.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "checkpoint/trials.h"
#include "reshard/random_move.h"
#include "support/effort.h"
#include "sync/weights.h"

enum {
    MOST_SOURCES = 3,
    MADE_FORMS = 14 /* The first of `forms`. */
};

static const char *const forms[] = {"fp8-tensor",
                                    "fp8-tensor*",
                                    "fp8-channel",
                                    "fp8-block",
                                    "fp8-block,block=8x8",
                                    "fp8-block,block=4x16,pow2",
                                    "int8-channel",
                                    "mxfp8",
                                    "mxfp4",
                                    "mxfp4,even",
                                    "nvfp4",
                                    "nvfp4+",
                                    "nvfp4*",
                                    "nvfp4,reciprocal+",
                                    "int4,group=16",
                                    "int4,group=8+",
                                    "gptq,group=16+",
                                    "awq,group=8+"};
static const char *const plain_forms[] = {"bf16", "f32", "f16"};
static const char *const names[] = {"w.0", "w.1", "w.2"};

static const struct rule {
    size_t sources;
    const char *text;
} rules[] = {
    {1, "\"w.0\", \"steps\": []"},
    {1, "\"w.0\", \"steps\": []"},
    {1, "\"w.0\", \"steps\": [{\"op\": \"transpose\"}]"},
    {1, "\"w.0\", \"steps\": [{\"op\": \"pad\", \"dim\": -2, \"multiple\": 48}]"},
    {1,
     "\"w.0\", \"steps\": [{\"op\": \"reshape\", \"dim\": -2, \"from\": [-1], \"to\": [-1, 4, 2]}, "
     "{\"op\": \"transpose\", \"dims\": [-2, -3]}, "
     "{\"op\": \"reshape\", \"dim\": -2, \"from\": [-1, 2, 4], \"to\": [-1]}]"},
    {3, "[\"w.0\", \"w.1\", \"w.2\"], \"steps\": [{\"op\": \"concatenate\", \"dim\": -2}]"},
    {2, "[\"w.0\", \"w.1\"], \"steps\": [{\"op\": \"concatenate\", \"dim\": -1}]"},
    {2, "[\"w.0\", \"w.1\"], \"steps\": [{\"op\": \"interleave\", \"dim\": -2, \"groups\": 2}]"},
    {3, "\"w.{e}\", \"steps\": [{\"op\": \"stack\", \"over\": \"e\"}]"},
};

typedef struct task {
    const char *from;
    const char *to;
    int rule;
    int ndim;
    int64_t rows;
    int64_t columns;
    int dealt_dim; /* 0, or the dimension from the end that the sources deal out in sevens. */
} task;

/* What random choices seldom reach. */
static const task rare_tasks[] = {
    /* Shards end inside a packed byte, and then sources meet inside one. */
    {"bf16", "mxfp4", 0, 2, 8, 70, -1},
    {"f16", "nvfp4+", 2, 2, 70, 8, -2},
    {"f32", "nvfp4*", 5, 3, 4, 70, -1},
    {"f32", "nvfp4+", 6, 2, 8, 21, 0},
    /* Padding begins inside a block, or is quantised with what is gathered. */
    {"fp8-block,block=8x8", "fp8-block,block=8x8", 3, 2, 20, 24, 0},
    {"fp8-block", "fp8-block", 3, 2, 40, 24, 0},
    {"mxfp8", "fp8-tensor", 3, 2, 20, 64, 0},
    /* The scales of a stack's matrices are kept, or are merged. */
    {"fp8-tensor", "fp8-tensor", 8, 2, 8, 16, 0},
    {"fp8-tensor", "fp8-tensor*", 0, 3, 8, 16, 0},
    {"nvfp4+", "nvfp4+", 7, 3, 8, 32, 0}};

typedef struct trial {
    const trial_rank *rank;
    random_moves random;
    tsr_mapping *mapping;
    bool through_files;
    size_t least_limit;
    size_t scratch_limit;
    int dealt_dim;
    size_t count;
    whole_weight sources[MOST_SOURCES];
    whole_weight target;
} trial;

static int below(trial *t, int bound)
{
    return random_below(&t->random.state, bound);
}

/* Any layout of the array. Every term of a Partial(max) holds the value. */
static tsr_layout *random_layout(trial *t, const whole_array *array, bool may_be_partial)
{
    tsr_layout *alone = layout_alone(array);
    if (!alone)
        return NULL;
    t->random.often_dealt = below(t, 4) == 0;
    tsr_layout *layout = (tsr_layout *)random_move_after(&t->random, alone, TSR_U8).to;
    tsr_layout_destroy(alone);
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    const int axes = tsr_mesh_axis_count(mesh);
    tsr_placement placements[TSR_MAX_AXES];
    memcpy(placements, tsr_layout_placements(layout), (size_t)axes * sizeof *placements);
    if (!may_be_partial || below(t, 3) || !tsr_placement_is_replicate(placements[0]))
        return layout;
    placements[0] = tsr_partial(TSR_MAX);
    tsr_layout_opts opts = {sizeof opts, tsr_layout_order(layout), tsr_layout_split(layout), 0};
    tsr_layout *partial = NULL;
    (void)tsr_layout_create(mesh, array->ndim, array->shape, axes, placements, &opts, &partial);
    tsr_layout_destroy(layout);
    return partial;
}

static tsr_layout *dealt_layout(const whole_array *array, int dim)
{
    tsr_mesh *mesh = NULL;
    tsr_layout *layout = NULL;
    const tsr_placement dealt = tsr_shard_cyclic(array->ndim + dim, 7);
    if (tsr_mesh_create(1, (int[]){TRIAL_RANKS}, NULL, NULL, &mesh) == TSR_OK && array->dtype)
        (void)tsr_layout_create(mesh, array->ndim, array->shape, 1, &dealt, NULL, &layout);
    tsr_mesh_destroy(mesh);
    return layout;
}

/* A target's values are cut between blocks. Its other arrays are beside them, or whole. */
static void aligned_layouts(trial *t, tsr_layout **layouts)
{
    const whole_weight *w = &t->target;
    const whole_array *values = &w->arrays[VALUES];
    const int ndim = values->ndim;
    int ranks[TRIAL_RANKS];
    for (int i = 0, first = below(t, TRIAL_RANKS); i < TRIAL_RANKS; i++)
        ranks[i] = (first + i) % TRIAL_RANKS;
    tsr_mesh *mesh = NULL;
    (void)tsr_mesh_create(2, (int[]){1 + below(t, 2), 1 + below(t, 3)}, ranks, NULL, &mesh);
    int64_t shape[TSR_MAX_DIMS];
    (void)tsr_scheme_weight_shape(&w->scheme, ndim, values->shape, shape);
    bool is_int4 = w->scheme.kind >= TSR_SCHEME_INT4;
    tsr_placement placements[2] = {0};
    for (int axis = 0; axis < 2; axis++) {
        int dim = below(t, ndim + 1);
        int64_t block = dim < ndim - 2 || dim == ndim ? 1 : w->scheme.block[dim - ndim + 2];
        block = is_int4 ? 16 : TSRI_MAX(block, 1);
        if (dim < ndim)
            placements[axis] = below(t, 4) ? (tsr_placement){TSR_SHARD, .dim = dim, .block = block}
                                           : tsr_shard_cyclic(dim, block);
    }
    tsr_layout *cut = NULL;
    (void)tsr_layout_create(mesh, ndim, is_int4 ? values->shape : shape, 2, placements, NULL, &cut);
    tsr_scheme_tensor made[2] = {{.layout = tsr_layout_retain(is_int4 ? cut : NULL)}};
    if (!is_int4)
        (void)tsr_scheme_layouts(&w->scheme, cut, &made[VALUES], &made[SCALES]);
    if (w->scheme.kind == TSR_SCHEME_FP8_TENSOR || below(t, 4) == 0) {
        tsr_layout_destroy(made[SCALES].layout);
        made[SCALES].layout = NULL;
    }
    for (int role = 0; role < ROLES; role++) {
        const whole_array *array = &w->arrays[role];
        layouts[role] = role <= SCALES ? made[role].layout : NULL;
        if (role != VALUES && !layouts[role] && array->dtype)
            (void)tsr_layout_create(mesh, array->ndim, array->shape, 0, NULL, NULL, &layouts[role]);
    }
    tsr_layout_destroy(cut);
    tsr_mesh_destroy(mesh);
}

/* A limit that is too low is doubled until it is not. */
static tsr_status create(trial *t, const tsr_named_tensor *tensors, tsr_sync **sync)
{
    tsr_sync_opts opts = {.struct_size = sizeof opts,
                          .mapping = t->mapping,
                          .scratch_limit = below(t, 2) ? 0 : t->least_limit << below(t, 4),
                          .memory = t->rank->memory->kind};
    opts.independent = below(t, 4) == 0 && opts.memory == TSR_MEMORY_HOST;
    for (;; opts.scratch_limit *= 2) {
        t->scratch_limit = opts.scratch_limit;
        tsr_status status = tsr_sync_create(t->rank->context, t->count, tensors, 1,
                                            &tensors[t->count], &opts, sync);
        if (status != TSR_OK && opts.scratch_limit && strstr(tsr_last_error(), "too low to"))
            continue;
        if (status == TSR_OK && opts.scratch_limit &&
            tsr_sync_scratch_bytes(*sync) > opts.scratch_limit)
            return tsr_fail(TSR_ERR_MISMATCH, "it takes %zu bytes of scratch, over %zu",
                            tsr_sync_scratch_bytes(*sync), opts.scratch_limit);
        return status;
    }
}

static tsr_status check_traffic(const trial *t, const tsr_named_tensor *tensors,
                                const tsr_sync *sync)
{
    tsr_traffic counted = TSR_TRAFFIC_INIT;
    tsr_traffic planned = TSR_TRAFFIC_INIT;
    tsr_plan_opts opts = {.struct_size = sizeof opts, .scratch_limit = t->scratch_limit};
    tsr_plan *plan;
    const int rank = tsr_context_rank(t->rank->context);
    TSRI_TRY(tsr_sync_traffic(sync, &counted));
    TSRI_TRY(tsr_context_fill_plan_opts(t->rank->context, &opts));
    TSRI_TRY(tsr_sync_plan(t->mapping, t->count, tensors, 1, &tensors[t->count], &opts, &plan));
    tsr_status status = tsr_plan_rank_traffic(plan, rank, &planned);
    tsr_plan_destroy(plan);
    TSRI_TRY(status);
    if (counted.recv_bytes != planned.recv_bytes)
        return tsr_fail(TSR_ERR_MISMATCH, "rank %d received %" PRIu64 " bytes, not %" PRIu64, rank,
                        counted.recv_bytes, planned.recv_bytes);
    return TSR_OK;
}

static tsr_status run(trial *t)
{
    local_weight weights[MOST_SOURCES + 1];
    tsr_named_tensor tensors[MOST_SOURCES + 1];
    for (size_t i = 0; i <= t->count; i++) {
        bool is_source = i < t->count;
        const whole_weight *whole = is_source ? &t->sources[i] : &t->target;
        tsr_layout *layouts[ROLES];
        if (!is_source && whole->scheme.kind)
            aligned_layouts(t, layouts);
        for (int role = 0; role < ROLES && (is_source || !whole->scheme.kind); role++)
            layouts[role] = t->dealt_dim ? dealt_layout(&whole->arrays[role], t->dealt_dim)
                                         : random_layout(t, &whole->arrays[role],
                                                         is_source && !whole->scheme.kind);
        place_weight(t->rank, whole, layouts, is_source, below(t, 4) == 0, &weights[i]);
        tensors[i] = weights[i].tensors[VALUES];
    }
    tsr_sync *sync = NULL;
    tsr_status status = t->through_files ? try_through_files(t->rank, t->mapping, t->count, weights,
                                                             tensors, below(t, 16))
                                         : create(t, tensors, &sync);
    for (int again = 0; sync && again < 2 && status == TSR_OK; again++) {
        status = tsr_sync_start(sync, tensors, &tensors[t->count], t->rank->stream);
        if (status == TSR_OK)
            status = tsr_sync_wait(sync);
        for (size_t i = 0; i <= t->count && status == TSR_OK; i++)
            status = check_weight(t->rank, &weights[i]);
    }
    if (sync && status == TSR_OK)
        status = check_traffic(t, tensors, sync);
    tsr_sync_destroy(sync);
    for (size_t i = 0; i <= t->count; i++)
        release_weight(t->rank, &weights[i]);
    return status;
}

/* Magnitudes vary widely, so that a maximum over the wrong elements shows. */
static tsr_status fill_source(trial *t, whole_weight *source, int ndim, const int64_t *shape)
{
    bool is_int4 = source->scheme.kind >= TSR_SCHEME_INT4;
    const whole_array *filled = &source->arrays[SCALES];
    whole_weight numbers = is_int4 ? new_weight(source->name, "f32", filled->ndim, filled->shape)
                                   : new_weight(source->name, "f32", ndim, shape);
    float *data = (float *)(void *)numbers.arrays[VALUES].data;
    float range = (float)(1 + below(t, 100)) / 64000;
    for (size_t i = 0; i < array_bytes(numbers.arrays) / sizeof *data; i++)
        data[i] = range * (float)(is_int4 ? 1 + below(t, 1000) : below(t, 2001) - 1000) *
                  (float)(1 + (below(t, 50) ? 0 : below(t, 30)));
    whole_weight scales = {.name = source->name, .arrays = {*filled}};
    tsr_status status = sync_alone(NULL, 1, &numbers, is_int4 ? &scales : source);
    for (int role = VALUES; is_int4 && role < ROLES; role += ZERO_POINTS)
        for (size_t i = 0; i < array_bytes(&source->arrays[role]); i++)
            source->arrays[role].data[i] = (char)below(t, 256);
    free_weight(&numbers);
    return status;
}

static bool are_equal_numbers(const whole_weight *a, const whole_weight *b)
{
    const float *x = (const void *)a->arrays->data;
    const float *y = (const void *)b->arrays->data;
    bool equal = true;
    for (size_t i = 0; i < array_bytes(a->arrays) / sizeof *x; i++)
        equal &= x[i] == y[i];
    return equal;
}

/* The target that the sources give in three steps: to f32, through the mapping, and to its form. A
 * target that is carried is made in one, and must stand for the same numbers. */
static tsr_status expect(trial *t, int ndim, const int64_t *shape, const tsr_tensor_info *derived,
                         bool carries, bool *is_refused)
{
    whole_weight wide[MOST_SOURCES];
    whole_weight mapped = new_weight("weight", "f32", derived->ndim, derived->shape);
    whole_weight carried = new_weight("weight", "f32", derived->ndim, derived->shape);
    tsr_status status = TSR_OK;
    for (size_t i = 0; i < t->count; i++) {
        wide[i] = new_weight(names[i], "f32", ndim, shape);
        status = status == TSR_OK ? sync_alone(NULL, 1, &t->sources[i], &wide[i]) : status;
    }
    if (status == TSR_OK)
        status = sync_alone(t->mapping, t->count, wide, &mapped);
    if (status == TSR_OK && !carries)
        status = sync_alone(NULL, 1, &mapped, &t->target);
    if (status == TSR_OK && carries) {
        status = sync_alone(t->mapping, t->count, t->sources, &t->target);
        *is_refused = status == TSR_ERR_INVALID && strstr(tsr_last_error(), "the mapping");
    }
    const int role = t->target.scheme.kind == TSR_SCHEME_FP8_TENSOR ? SCALES : GLOBAL_SCALE;
    const bool rescales =
        array_bytes(&t->target.arrays[role]) < t->count * array_bytes(&t->sources->arrays[role]);
    if (status == TSR_OK && carries && !rescales)
        status = sync_alone(NULL, 1, &t->target, &carried);
    if (status == TSR_OK && carries && !rescales && !are_equal_numbers(&mapped, &carried))
        status = tsr_fail(TSR_ERR_MISMATCH, "the carried target stands for other numbers");
    for (size_t i = 0; i < t->count; i++)
        free_weight(&wide[i]);
    free_weight(&mapped);
    free_weight(&carried);
    return status;
}

static tsr_status open_rule(trial *t, const struct rule *rule, int ndim, const int64_t *shape,
                            tsr_tensor_info *target)
{
    char text[512];
    (void)snprintf(text, sizeof text,
                   "{\"version\": 1, \"rules\": [{\"to\": \"weight\", \"from\": %s}]}", rule->text);
    TSRI_TRY(tsr_mapping_from_json(text, &t->mapping));
    tsr_tensor_info sources[MOST_SOURCES];
    for (t->count = 0; t->count < rule->sources; t->count++) {
        sources[t->count] = (tsr_tensor_info){names[t->count], TSR_F32, ndim, {0}};
        memcpy(sources[t->count].shape, shape, (size_t)ndim * sizeof *shape);
    }
    size_t count;
    tsr_tensor_info *derived;
    TSRI_TRY(tsr_mapping_derive(t->mapping, t->count, sources, &count, &derived));
    *target = derived[0];
    tsr_tensor_infos_free(derived);
    return TSR_OK;
}

static void finish(trial *t)
{
    for (size_t i = 0; i < t->count; i++)
        free_weight(&t->sources[i]);
    free_weight(&t->target);
    tsr_mapping_destroy(t->mapping);
    *t = (trial){.rank = t->rank,
                 .random = t->random,
                 .through_files = t->through_files,
                 .least_limit = t->least_limit};
}

/* Half quantise. The others dequantise, carry, or go from one scheme to another. */
static task random_task(trial *t)
{
    const int way = below(t, 8);
    const char *from = way < 4 ? plain_forms[below(t, 3)] : forms[below(t, TSRI_COUNT(forms))];
    const char *to = way == 4  ? plain_forms[below(t, 3)]
                     : way > 5 ? from
                               : forms[below(t, MADE_FORMS)];
    task made = {from, .to = way > 4 && strncmp(from, to, 5) == 0 ? from : to};
    const bool is_large =
        t->through_files || strcmp(from, "fp8-block") == 0 || strcmp(to, "fp8-block") == 0;
    made.ndim = 2 + (below(t, 4) == 0);
    made.rows = 8 + 8 * below(t, is_large ? 34 : 10);
    made.columns = 8 + 8 * below(t, is_large ? 34 : 10);
    made.rule = below(t, TSRI_COUNT(rules));
    const struct rule *rule = &rules[made.rule];
    if (way < 4 && rule->sources == 2) /* Then its sources may meet inside a packed byte. */
        made.columns -= strstr(rule->text, "concatenate") && below(t, 2);
    return made;
}

/* A mapping may be refused if it cuts the blocks that are to be carried, unless `must_run`. */
static tsr_status run_task(trial *t, task given, int number, bool must_run)
{
    const char *from = given.from;
    const char *to = given.to;
    const int ndim = given.ndim;
    const int64_t lengths[] = {2, given.rows, given.columns};
    const int64_t *shape = lengths + 3 - ndim;
    const struct rule *rule = &rules[given.rule];
    t->dealt_dim = given.dealt_dim;
    tsr_tensor_info derived;
    TSRI_TRY(open_rule(t, rule, ndim, shape, &derived));
    tsr_status status = TSR_OK;
    for (size_t i = 0; i < TSRI_MIN(t->count, MOST_SOURCES); i++) {
        t->sources[i] = new_weight(names[i], from, ndim, shape);
        status = status == TSR_OK ? fill_source(t, &t->sources[i], ndim, shape) : status;
    }
    t->target = new_weight("weight", to, derived.ndim, derived.shape);
    bool is_refused = false;
    if (status == TSR_OK)
        status = expect(t, ndim, shape, &derived, strncmp(from, to, 5) == 0, &is_refused);
    if (status == TSR_OK)
        status = run(t);
    finish(t);
    if (status == TSR_OK || (is_refused && !must_run))
        return TSR_OK;
    return tsr_fail(status, "trial %d, %s of %" PRId64 "x%" PRId64 " to %s by rule %td: %s", number,
                    from, lengths[1], lengths[2], to, rule - rules, tsr_last_error());
}

static bool read_weight(FILE *file, whole_weight *weight)
{
    bool complete = true;
    for (const whole_array *a = weight->arrays; a < weight->arrays + ROLES; a++)
        complete &= !a->dtype || fread(a->data, array_bytes(a), 1, file) == 1;
    return complete;
}

/* A record is a line of two forms, rows and columns, and then the arrays of both weights. */
static tsr_status run_records(trial *t, FILE *file)
{
    char line[256];
    int records = 0;
    for (; fgets(line, sizeof line, file); records++) {
        char *rest = NULL;
        const char *from = strtok_r(line, " ", &rest);
        const char *to = strtok_r(NULL, " ", &rest);
        int64_t shape[2] = {strtoll(rest, &rest, 10)};
        shape[1] = strtoll(rest, NULL, 10);
        t->count = 1;
        t->sources[0] = new_weight("weight", from, 2, shape);
        t->target = new_weight("weight", to, 2, shape);
        tsr_status status = read_weight(file, t->sources) && read_weight(file, &t->target)
                                ? TSR_OK
                                : tsr_fail(TSR_ERR_INVALID, "the file ends early");
        for (int layouts = 0; layouts < 2 && status == TSR_OK; layouts++)
            status = run(t);
        finish(t);
        if (status != TSR_OK)
            return tsr_fail(status, "%s to %s: %s", from, to, tsr_last_error());
    }
    return records ? TSR_OK : tsr_fail(TSR_ERR_INVALID, "the oracle's file is empty");
}

static tsr_status run_all(const trial_rank *rank, bool through_files)
{
    const char *seed = getenv("TESSERA_TEST_SEED");
    const char *count = getenv("TESSERA_TEST_SYNCS");
    const char *path = getenv("TESSERA_TEST_ORACLE");
    trial t = {.rank = rank,
               .through_files = through_files,
               .least_limit = path ? 1 << 17 : 1 << 12,
               .random = {.state = tsri_hash(seed ? strtoull(seed, NULL, 10) : 0, 20),
                          .ranks = tsr_context_size(rank->context),
                          .scale = 1,
                          .no_partial = true,
                          .no_cast = true}};
    if (path) {
        FILE *file = fopen(path, "rb");
        if (!file)
            return tsr_fail(TSR_ERR_SYSTEM, "cannot open %s", path);
        tsr_status status = run_records(&t, file);
        (void)fclose(file);
        return status;
    }
    const long usual = test_draws(through_files ? 8 : 32);
    for (int number = 0; number < (count ? strtol(count, NULL, 10) : usual); number++)
        TSRI_TRY(run_task(&t, random_task(&t), number, false));
    for (size_t i = 0; i < TSRI_COUNT(rare_tasks) && !through_files; i++)
        TSRI_TRY(run_task(&t, rare_tasks[i], -1 - (int)i, true));
    return TSR_OK;
}

tsr_status try_quantized_syncs(const trial_rank *rank)
{
    return run_all(rank, false);
}

tsr_status try_quantized_checkpoints(const trial_rank *rank)
{
    return run_all(rank, true);
}
