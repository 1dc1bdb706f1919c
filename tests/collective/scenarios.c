#include "collective/scenarios.h"

#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/integer.h"
#include "base/status.h"
#include "check/pattern.h"
#include "reshard/random_move.h"

enum {
    MOST_RANKS = 256,
    MOST_TRIALS = 16,
    RANDOM_BATCHES = 8,
    MARGIN = 64,
    BLANK = 0x77
};

static const char two_level[] = "two_level";
static const char two_phase[] = "two_phase";

/* One trial on one rank. Its two buffers lie in one allocation, with margins. */
typedef struct attempt {
    collective_trial trial;
    int rank;
    int size;
    int64_t counts[2][MOST_RANKS]; /* Sent, and received. */
    int64_t lengths[2];            /* These two are for the input, then the output. */
    size_t starts[2];
    size_t bytes;
    char *before;
    char *after;
    char *data;
} attempt;

static bool reduces(tsr_collective collective)
{
    return collective == TSR_REDUCE_SCATTER || collective == TSR_ALL_REDUCE ||
           collective == TSR_REDUCE;
}

static bool is_whole(tsr_collective collective)
{
    return collective == TSR_ALL_REDUCE || collective == TSR_BROADCAST || collective == TSR_REDUCE;
}

static bool gathers(tsr_collective collective)
{
    return collective == TSR_ALL_GATHER || collective == TSR_GATHER;
}

static bool scatters(tsr_collective collective)
{
    return collective == TSR_REDUCE_SCATTER || collective == TSR_SCATTER;
}

static int root_of(const attempt *a)
{
    return (int)(a->trial.count % a->size);
}

static bool has_output(const attempt *a)
{
    return (a->trial.collective != TSR_REDUCE && a->trial.collective != TSR_GATHER) ||
           a->rank == root_of(a);
}

static int64_t block_length(const attempt *a, int from, int to)
{
    int key = gathers(a->trial.collective)            ? from
              : a->trial.collective == TSR_ALL_TO_ALL ? from * 3 + to
                                                      : to;
    return a->trial.uneven ? (key + 2) % 5 * a->trial.count / 2 : a->trial.count;
}

/* Where the block for rank `to` starts in the input of rank `from`. */
static int64_t block_start(const attempt *a, int from, int to)
{
    int64_t start = 0;
    for (int rank = 0; rank < to; rank++)
        start += block_length(a, from, rank);
    return start;
}

static void lay_out(attempt *a)
{
    tsr_collective collective = a->trial.collective;
    bool joins = gathers(collective);
    bool deals = scatters(collective) || collective == TSR_ALL_TO_ALL;
    int64_t received = 0;
    int64_t shifts[2] = {0, scatters(collective) ? block_start(a, 0, a->rank) : 0};
    for (int rank = 0; rank < a->size; rank++) {
        shifts[0] = joins && rank == a->rank ? received : shifts[0];
        received += a->counts[1][rank] = block_length(a, rank, a->rank);
        a->counts[0][rank] = joins ? a->counts[1][rank] : block_length(a, a->rank, rank);
    }
    a->lengths[0] = deals ? block_start(a, a->rank, a->size) : a->counts[0][a->rank];
    a->lengths[1] = joins || collective == TSR_ALL_TO_ALL ? received : a->counts[0][a->rank];
    size_t size = tsr_dtype_size(a->trial.dtype);
    size_t room = (size_t)TSRI_MAX(a->lengths[0], a->lengths[1]) * size + MARGIN;
    for (size_t i = 0; i < 2; i++)
        a->starts[i] = MARGIN + (a->trial.in_place ? (size_t)shifts[i] * size : i * room);
    a->bytes = MARGIN + 2 * room;
}

static tsr_status start(const trial_rank *rank, tsr_group *group, attempt *a)
{
    const collective_trial *t = &a->trial;
    lay_out(a);
    a->before = malloc(2 * a->bytes);
    a->data = rank->memory->allocate(a->bytes);
    if (!a->before || !a->data)
        return tsri_fail(TSR_ERR_NOMEM, "no memory for a trial");
    a->after = a->before + a->bytes;
    pattern own;
    pattern_of_rank((pattern_spec){t->dtype, t->op, a->size, false}, a->rank, &own);
    memset(a->before, BLANK, a->bytes);
    pattern_fill(&own, 0, a->lengths[0], a->before + a->starts[0]);
    rank->memory->copy(a->data, a->before, a->bytes);

    tsr_collective_opts opts = {
        .struct_size = sizeof opts,
        .counts = t->uneven ? a->counts[0] : NULL,
        .receive_counts = t->uneven && t->collective == TSR_ALL_TO_ALL ? a->counts[1] : NULL,
        .algorithm = t->algorithm,
        .stream = rank->stream,
        .memory = rank->memory->kind};
    char *input = a->data + a->starts[0];
    char *output = a->data + a->starts[1];
    switch (t->collective) {
    case TSR_ALL_GATHER:
        return tsr_all_gather(group, input, output, t->count, t->dtype, &opts);
    case TSR_REDUCE_SCATTER:
        return tsr_reduce_scatter(group, input, output, t->count, t->dtype, t->op, &opts);
    case TSR_ALL_REDUCE:
        return tsr_all_reduce(group, input, output, t->count, t->dtype, t->op, &opts);
    case TSR_ALL_TO_ALL:
        return tsr_all_to_all(group, input, output, t->count, t->dtype, &opts);
    case TSR_REDUCE:
        return tsr_reduce(group, input, output, t->count, t->dtype, t->op, root_of(a), &opts);
    case TSR_GATHER:
        return tsr_gather(group, input, output, t->count, t->dtype, root_of(a), &opts);
    case TSR_SCATTER:
        return tsr_scatter(group, input, output, t->count, t->dtype, root_of(a), &opts);
    default:
        return tsr_broadcast(group, input, output, t->count, t->dtype, root_of(a), &opts);
    }
}

static tsr_status verify(const trial_rank *rank, attempt *a)
{
    const collective_trial *t = &a->trial;
    size_t size = tsr_dtype_size(t->dtype);
    bool joins = gathers(t->collective) || t->collective == TSR_ALL_TO_ALL;
    bool deals = scatters(t->collective) || t->collective == TSR_ALL_TO_ALL;
    rank->memory->copy(a->after, a->data, a->bytes);
    const char *output = a->after + a->starts[1];
    int64_t wrong = 0;
    for (int from = 0; has_output(a) && from < (joins ? a->size : 1); from++) {
        pattern wanted;
        if (reduces(t->collective))
            TSRI_TRY(pattern_of_total((pattern_spec){t->dtype, t->op, a->size, false}, &wanted));
        else
            pattern_of_rank((pattern_spec){t->dtype, t->op, a->size, false},
                            joins ? from : root_of(a), &wanted);
        wrong += pattern_count_wrong(&wanted, deals ? block_start(a, from, a->rank) : 0,
                                     a->counts[1][from], output);
        output += (size_t)a->counts[1][from] * size;
    }
    if (has_output(a))
        memcpy(a->after + a->starts[1], a->before + a->starts[1], (size_t)a->lengths[1] * size);
    if (wrong || memcmp(a->after, a->before, a->bytes) != 0)
        return tsri_fail(TSR_ERR_SYSTEM,
                         "%s by %s on rank %d of %d, %s of %lld %s, uneven %d, in place %d: %lld "
                         "wrong element(s), or a byte outside the output changed",
                         tsr_collective_name(t->collective),
                         t->algorithm ? t->algorithm : "default", a->rank, a->size,
                         tsr_op_name(t->op), (long long)t->count, tsr_dtype_name(t->dtype),
                         t->uneven, t->in_place, (long long)wrong);
    return TSR_OK;
}

tsr_status collective_trials_run(const trial_rank *rank, tsr_group *group, int count,
                                 const collective_trial *trials)
{
    attempt attempts[MOST_TRIALS];
    int started = 0;
    tsr_status status = tsr_coalesce_begin(group);
    for (; started < count && status == TSR_OK; started++) {
        attempts[started] =
            (attempt){trials[started], tsr_group_rank(group), .size = tsr_group_size(group)};
        status = start(rank, group, &attempts[started]);
    }
    tsr_status ended = tsr_coalesce_end(group);
    status = status != TSR_OK ? status : ended;
    for (attempt *a = attempts; a < attempts + started; a++) {
        status = status == TSR_OK ? verify(rank, a) : status;
        rank->memory->release(a->data);
        free(a->before);
    }
    return status;
}

/* `*out` is NULL on a rank that is not one of them. */
static tsr_status group_of(tsr_context *context, int size, const int *ranks, tsr_group **out)
{
    tsr_mesh *mesh;
    TSRI_TRY(tsr_mesh_create(1, &size, ranks, NULL, &mesh));
    *out = NULL;
    tsr_status status = tsr_mesh_position(mesh, tsr_context_rank(context)) < 0
                            ? TSR_OK
                            : tsr_context_group(context, mesh, 0, out);
    tsr_mesh_destroy(mesh);
    return status;
}

tsr_status collective_group_of_last(tsr_context *context, int size, tsr_group **out)
{
    int ranks[MOST_RANKS];
    for (int i = 0; i < size; i++)
        ranks[i] = tsr_context_size(context) - size + (size % 4 == 3 && i < 2 ? !i : i);
    return group_of(context, size, ranks, out);
}

/* Only these may refuse, and only what they are documented to. */
static bool may_refuse(const trial_rank *rank, const collective_trial *t)
{
    const char *name = t->algorithm ? t->algorithm : "";
    if (!strcmp(name, "two_level"))
        return t->op == TSR_AVG || (t->collective == TSR_ALL_TO_ALL && t->uneven);
    return !strcmp(name, "native") || (!strcmp(name, "ring") && t->op == TSR_AVG) ||
           (!strcmp(name, "packets") && rank->memory->kind != TSR_MEMORY_HOST);
}

static tsr_status try_one(const trial_rank *rank, tsr_group *group, collective_trial t)
{
    tsr_status status = collective_trials_run(rank, group, 1, &t);
    return status == TSR_ERR_UNSUPPORTED && may_refuse(rank, &t) ? TSR_OK : status;
}

static tsr_status try_algorithm(const trial_rank *rank, tsr_group *group, const tsr_algorithm *a)
{
    bool whole = is_whole(a->collective);
    int size = tsr_group_size(group);
    const collective_trial trials[] = {
        {a->collective, a->name, TSR_F32, TSR_SUM, 5, false, false},
        {a->collective, a->name, TSR_BF16, TSR_SUM, 1031, false, true},
        {a->collective, a->name, TSR_I32, TSR_MAX, whole ? 1 : 301, !whole, size % 2},
        /* Long enough for several slices. */
        {a->collective, a->name, TSR_F64, TSR_SUM, whole ? 270000 : 35000, false, false},
    };
    for (size_t i = 0; i < TSRI_COUNT(trials) - (size != 2 + !whole); i++)
        TSRI_TRY(try_one(rank, group, trials[i]));
    return TSR_OK;
}

tsr_status try_every_algorithm(const trial_rank *rank)
{
    int world = TSRI_MIN(tsr_context_size(rank->context), MOST_RANKS);
    for (int size = 1; size <= world; size++) {
        tsr_group *group = NULL;
        if (size <= 3 || size == 7 || size == 8 || size == world)
            TSRI_TRY(collective_group_of_last(rank->context, size, &group));
        for (tsr_collective c = TSR_ALL_GATHER; group && tsr_collective_name(c); c++)
            for (int i = 0; tsr_context_algorithm(rank->context, c, i); i++)
                TSRI_TRY(try_algorithm(rank, group, tsr_context_algorithm(rank->context, c, i)));
    }
    return TSR_OK;
}

tsr_status try_every_type(const trial_rank *rank)
{
    static const char *const algorithms[] = {NULL, "ring", "two_level", "two_phase"};
    tsr_group *group;
    TSRI_TRY(collective_group_of_last(rank->context, TSRI_MIN(tsr_context_size(rank->context), 4),
                                      &group));
    for (tsr_dtype dtype = TSR_BOOL; group && tsr_dtype_size(dtype); dtype++) {
        TSRI_TRY(try_one(rank, group, (collective_trial){TSR_ALL_GATHER, NULL, dtype, .count = 7}));
        TSRI_TRY(try_one(rank, group, (collective_trial){TSR_GATHER, NULL, dtype, .count = 5}));
        TSRI_TRY(try_one(rank, group, (collective_trial){TSR_SCATTER, NULL, dtype, .count = 6}));
        for (tsr_op op = TSR_SUM; tsr_op_name(op); op++) {
            bool defined = op == TSR_AVG
                               ? tsri_dtype_is_inexact(dtype)
                               : (op != TSR_MAX && op != TSR_MIN) || !tsri_dtype_is_complex(dtype);
            const char *algorithm = algorithms[(dtype + op) % TSRI_COUNT(algorithms)];
            if (!defined || tsri_dtype_is_copy_only(dtype))
                continue;
            collective_trial trial = {TSR_ALL_REDUCE, algorithm, dtype, op, .count = 67};
            TSRI_TRY(try_one(rank, group, trial));
            trial.collective = TSR_REDUCE;
            TSRI_TRY(try_one(rank, group, trial));
        }
    }
    return TSR_OK;
}

/* Each rank sends two arrays to the next, and one to itself. */
static tsr_status pass_round(const trial_rank *rank, tsr_group *group)
{
    enum {
        LENGTH = 3000
    };
    int own = tsr_group_rank(group);
    int size = tsr_group_size(group);
    int32_t values[2][3][LENGTH];
    for (int i = 0; i < 3 * LENGTH; i++)
        values[0][i / LENGTH][i % LENGTH] = values[1][i / LENGTH][i % LENGTH] = i * size + own;
    int32_t(*data)[3][LENGTH] = rank->memory->allocate(sizeof values);
    rank->memory->copy(data, values, sizeof values);
    tsr_collective_opts opts = {sizeof opts, .stream = rank->stream, .memory = rank->memory->kind};
    tsr_coalesce_begin(group);
    for (int i = 0; i < 3; i++) {
        tsr_receive(group, data[1][i], LENGTH, TSR_I32, (own + size - (i < 2)) % size, &opts);
        tsr_send(group, data[0][2 - i], LENGTH, TSR_I32, (own + (i < 2)) % size, &opts);
    }
    tsr_status status = tsr_coalesce_end(group);
    rank->memory->copy(values, data, sizeof values);
    rank->memory->release(data);
    for (int i = 0; i < 3 && status == TSR_OK; i++)
        for (int at = 0; at < LENGTH; at++)
            if (values[1][i][at] != ((2 - i) * LENGTH + at) * size + (own + size - (i < 2)) % size)
                return tsri_fail(TSR_ERR_SYSTEM, "rank %d: transfer %d is wrong at %d", own, i, at);
    return status;
}

/* Any of the ranks, in any order. `*out` is NULL on the others. */
static tsr_status draw_group(tsr_context *context, uint64_t *seed, tsr_group **out)
{
    int ranks[MOST_RANKS] = {0};
    int world = TSRI_MIN(tsr_context_size(context), MOST_RANKS);
    for (int i = 0; i < world; i++) {
        int other = random_below(seed, i + 1);
        ranks[i] = ranks[other];
        ranks[other] = i;
    }
    return group_of(context, random_below(seed, 2) ? world : 1 + random_below(seed, world), ranks,
                    out);
}

/* One that every algorithm in the list accepts on every device. */
static collective_trial draw_trial(uint64_t *seed, tsr_collective collective, const char *algorithm)
{
    static const tsr_dtype dtypes[] = {TSR_U8, TSR_F8E5M2, TSR_BF16, TSR_F32, TSR_I64, TSR_F64};
    static const tsr_op ops[] = {TSR_SUM, TSR_SUM, TSR_PROD, TSR_MIN, TSR_ANY};
    static const int most_counts[] = {2, 10, 10, 300, 5000, 70000};
    bool whole = is_whole(collective);
    collective_trial t = {.collective = collective, .algorithm = algorithm};
    t.dtype = dtypes[random_below(seed, TSRI_COUNT(dtypes))];
    t.op = reduces(collective) ? ops[random_below(seed, TSRI_COUNT(ops))] : TSR_SUM;
    t.count = random_below(seed, most_counts[random_below(seed, TSRI_COUNT(most_counts))] *
                                     (whole ? 4 : 1));
    t.uneven = random_below(seed, 2) && !whole;
    t.in_place = random_below(seed, 2);
    if ((collective == TSR_ALL_TO_ALL && t.uneven && algorithm == two_level) ||
        (algorithm == two_phase && !whole))
        t.algorithm = NULL;
    return t;
}

/* Coalesced calls of any kind, length and algorithm, on any ranks in any order. */
static tsr_status try_random_batches(const trial_rank *rank, uint64_t seed, int count)
{
    const char *const algorithms[] = {NULL, "one_shot", "ring", two_level, two_level, two_phase};
    for (; count > 0; count--) {
        collective_trial batch[4];
        tsr_group *group;
        TSRI_TRY(draw_group(rank->context, &seed, &group));
        int length = 1 + random_below(&seed, TSRI_COUNT(batch));
        tsr_collective collective = TSR_ALL_GATHER;
        const char *algorithm = NULL;
        for (int i = 0; i < length; i++) {
            if (i == 0 ||
                random_below(&seed, 3) == 0) { /* Otherwise it shares the last one's messages. */
                collective = (tsr_collective)random_below(&seed, TSR_SCATTER + 1);
                algorithm = algorithms[random_below(&seed, TSRI_COUNT(algorithms))];
            }
            batch[i] = draw_trial(&seed, collective, algorithm);
        }
        if (group)
            TSRI_TRY(collective_trials_run(rank, group, length, batch));
    }
    return TSR_OK;
}

tsr_status try_coalescing_and_transfers(const trial_rank *rank)
{
    static const collective_trial batch[] = {
        {TSR_ALL_REDUCE, "two_level", TSR_F16, TSR_SUM, 999, false, true},
        {TSR_ALL_GATHER, NULL, TSR_U8, TSR_SUM, 3, false, false},
        {TSR_ALL_REDUCE, "two_level", TSR_I64, TSR_MIN, 3, false, false},
        {TSR_ALL_GATHER, NULL, TSR_C128, TSR_SUM, 2, true, true},
        {TSR_REDUCE_SCATTER, NULL, TSR_F32, TSR_SUM, 0, false, false},
        {TSR_REDUCE_SCATTER, NULL, TSR_F32, TSR_AVG, 4000, false, false},
        {TSR_ALL_TO_ALL, NULL, TSR_I16, TSR_SUM, 77, true, false},
        {TSR_BROADCAST, "ring", TSR_F32, TSR_SUM, 70000, false, true},
        {TSR_BROADCAST, "ring", TSR_BOOL, TSR_SUM, 9, false, false},
        {TSR_REDUCE, NULL, TSR_BF16, TSR_AVG, 41, false, true},
        {TSR_REDUCE, NULL, TSR_F32, TSR_SUM, 42, false, false},
        {TSR_GATHER, "two_level", TSR_I16, TSR_SUM, 13, true, true},
        {TSR_SCATTER, "two_level", TSR_F64, TSR_SUM, 14, true, true},
    };
    tsr_group *group;
    TSRI_TRY(collective_group_of_last(
        rank->context, TSRI_MIN(tsr_context_size(rank->context), MOST_RANKS), &group));
    for (int run = 0; group && run < 2; run++) {
        TSRI_TRY(collective_trials_run(rank, group, TSRI_COUNT(batch), batch));
        TSRI_TRY(pass_round(rank, group));
        TSRI_TRY(tsr_barrier(group));
    }
    const char *seed = getenv("TESSERA_TEST_SEED");
    return try_random_batches(rank, seed ? strtoull(seed, NULL, 10) : 0, RANDOM_BATCHES);
}
