/* Reading case files and stored plans. */
#include "cases/case_file.h"

#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/status.h"
#include "cases/einsum_case.h"
#include "cases/graph_case.h"
#include "placement/layout_json.h"

enum {
    MAX_CASES = 1 << 18,
    CASE_VERSION = 3 /* The latest. It adds graphs, which no layout or plan can hold. */
};

/* The keys that are read come first in each list below. */
enum case_key {
    NAME,
    SHAPE,
    DTYPE,
    DST_DTYPE,
    SRC,
    DST,
    LAYOUT,
    INPUT
};

enum plan_key {
    MOVES,
    OPTIONS
};

enum option_key {
    SCRATCH_LIMIT,
    RANKS_PER_NODE,
    NODES,
    REPRODUCIBLE,
    ROUND_COST,
    CROSS_NODE_COST,
    NATIVE_REDUCTIONS,
    PARTIAL_ON_ZERO
};

static const char *const case_keys[] = {
    "name", "shape", "dtype", "dst_dtype", "src", "dst", "layout", "input", "version",
    /* Expected answers, which are ignored. */
    "boxes", "floor", "peers", "global", "ops", "refuse", "why", "oracle"};

static const char *const plan_keys[] = {"moves", "options", "version",
                                        /* Results, which planning again replaces. */
                                        "name", "steps", "collectives", "max_recv_bytes",
                                        "max_send_bytes", "total_bytes", "floor_bytes",
                                        "cross_node_bytes", "scratch_bytes", "rounds"};

static const char *const option_keys[] = {"scratch_limit",     "ranks_per_node", "nodes",
                                          "reproducible",      "round_cost",     "cross_node_cost",
                                          "native_reductions", "partial_on_zero"};

struct tsr_case_file {
    tsr_case *cases; /* Each owns all that it points to, but `move.name`. */
    size_t count;
    size_t capacity;
    tsr_plan_opts opts; /* Its `struct_size` is 0 unless the file is a plan. */
    tsr_plan_opts short_opts;
    tsri_layout_pool pool; /* Empty once the file has been read. */
};

static void drop_contents(tsr_case *c)
{
    tsr_layout_destroy((tsr_layout *)c->move.from);
    tsr_layout_destroy((tsr_layout *)c->move.to);
    tsr_layout_destroy((tsr_layout *)c->layout);
    free((char *)c->input);
    tsri_einsum_case_drop(c);
    tsr_graph_destroy((tsr_graph *)c->graph);
    *c = (tsr_case){.name = c->name, .error = c->error, .line = c->line};
}

static tsr_status read_input(const tsri_json *value, const char **out)
{
    TSRI_TRY(tsri_json_expect(value, TSRI_JSON_ARRAY));
    size_t length = (size_t)(value->end - value->begin);
    char *copy = tsri_calloc(length + 1, 1);
    if (!copy)
        return TSR_ERR_NOMEM;
    *out = memcpy(copy, value->begin, length);
    return TSR_OK;
}

static tsr_status read_name(const tsri_json *object, tsr_case *c)
{
    tsri_json value = tsri_json_find(object, "name");
    char *name = NULL;
    tsr_status status = value.kind ? tsri_json_string(&value, &name) : TSR_OK;
    if (name && *name)
        c->name = c->move.name = name;
    else
        free(name);
    return status;
}

static tsr_status read_case(tsri_layout_pool *pool, const tsri_json *object, tsr_case *c)
{
    tsri_json members[TSRI_COUNT(case_keys)];
    tsri_dims shape;
    TSRI_TRY(read_name(object, c)); /* First, so that a refused case has it too. */
    TSRI_TRY(tsri_json_check_version(object, CASE_VERSION));
    if (tsri_is_graph_case(object))
        return tsri_graph_case_read(pool, object, c);
    if (tsri_is_einsum_case(object))
        return tsri_einsum_case_read(pool, object, c);
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(case_keys), case_keys, members));
    TSRI_TRY(tsri_dims_read(&members[SHAPE], &shape));
    c->move.dtype = TSR_F32;
    TSRI_TRY(tsri_dtype_read(&members[DTYPE], &c->move.dtype));
    TSRI_TRY(tsri_dtype_read(&members[DST_DTYPE], &c->move.to_dtype));
    if (members[SRC].kind || members[DST].kind) {
        TSRI_TRY(tsri_layout_read(pool, &members[SRC], &shape, &c->move.from));
        TSRI_TRY(tsri_layout_read(pool, &members[DST], &shape, &c->move.to));
    } else if (!members[LAYOUT].kind) {
        return tsri_json_fail(object, "a case needs \"src\" and \"dst\", or \"layout\"");
    }
    if (members[LAYOUT].kind)
        TSRI_TRY(tsri_layout_read(pool, &members[LAYOUT], &shape, &c->layout));
    return members[INPUT].kind ? read_input(&members[INPUT], &c->input) : TSR_OK;
}

/* `syntax` is the status of parsing the value. A bad case keeps its message, and is not a
 * failure. */
static tsr_status add_case(tsr_case_file *file, const tsri_json *value, tsr_status syntax)
{
    if (file->count == MAX_CASES)
        return tsri_json_fail(value, "more than the limit of %d cases", MAX_CASES);
    tsr_case *cases = tsri_grow(file->cases, &file->capacity, file->count + 1, sizeof *cases);
    if (!cases)
        return TSR_ERR_NOMEM;
    file->cases = cases;
    tsr_case *c = &cases[file->count++];
    *c = (tsr_case){.line = value->line};

    tsr_status status = syntax == TSR_OK ? read_case(&file->pool, value, c) : syntax;
    if (status == TSR_ERR_INVALID) {
        drop_contents(c);
        c->error = tsri_strdup(tsr_last_error());
        status = c->error ? TSR_OK : TSR_ERR_NOMEM;
    }
    if (!c->name) {
        char name[32];
        (void)snprintf(name, sizeof name, "case-%zu", file->count);
        c->name = tsri_strdup(name);
    }
    return c->name ? status : TSR_ERR_NOMEM;
}

static tsr_status add_array(tsr_case_file *file, const tsri_json *array)
{
    tsri_json item;
    for (tsri_json_cursor cursor = tsri_json_enter(array); tsri_json_step(array, &cursor, &item);)
        TSRI_TRY(add_case(file, &item, TSR_OK));
    return TSR_OK;
}

static tsr_status read_options(const tsri_json *object, tsr_plan_opts *opts)
{
    tsri_json members[TSRI_COUNT(option_keys)];
    uint64_t scratch_limit = 0;
    int64_t ranks_per_node = 0;
    bool reproducible = false;
    bool native_reductions = false;
    bool partial_on_zero = false;
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(option_keys), option_keys, members));
    if (members[SCRATCH_LIMIT].kind)
        TSRI_TRY(tsri_json_bytes(&members[SCRATCH_LIMIT], &scratch_limit));
    if (members[RANKS_PER_NODE].kind)
        TSRI_TRY(tsri_json_integer(&members[RANKS_PER_NODE], 0, INT32_MAX, &ranks_per_node));
    if (members[REPRODUCIBLE].kind)
        TSRI_TRY(tsri_json_bool(&members[REPRODUCIBLE], &reproducible));
    if (members[NATIVE_REDUCTIONS].kind)
        TSRI_TRY(tsri_json_bool(&members[NATIVE_REDUCTIONS], &native_reductions));
    if (members[PARTIAL_ON_ZERO].kind)
        TSRI_TRY(tsri_json_bool(&members[PARTIAL_ON_ZERO], &partial_on_zero));
    if (members[ROUND_COST].kind)
        TSRI_TRY(tsri_json_real(&members[ROUND_COST], &opts->round_cost));
    if (members[CROSS_NODE_COST].kind)
        TSRI_TRY(tsri_json_real(&members[CROSS_NODE_COST], &opts->cross_node_cost));
    opts->scratch_limit = scratch_limit;
    opts->ranks_per_node = (int32_t)ranks_per_node;
    opts->reproducible = reproducible;
    opts->native_reductions = native_reductions;
    opts->partial_on_zero = partial_on_zero;
    if (!members[NODES].kind)
        return TSR_OK;
    if (ranks_per_node)
        return tsri_json_fail(&members[NODES], "give either this or \"ranks_per_node\"");
    int *nodes;
    TSRI_TRY(tsri_json_ints(&members[NODES], TSR_MAX_RANKS, &opts->nodes_length, &nodes));
    opts->nodes = nodes;
    return TSR_OK;
}

static tsr_status add_plan(tsr_case_file *file, const tsri_json *object)
{
    tsri_json members[TSRI_COUNT(plan_keys)];
    TSRI_TRY(tsri_json_check_version(object, TSRI_FILE_VERSION));
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(plan_keys), plan_keys, members));
    TSRI_TRY(tsri_json_expect(&members[MOVES], TSRI_JSON_ARRAY));
    file->opts.struct_size = sizeof file->opts;
    if (members[OPTIONS].kind)
        TSRI_TRY(read_options(&members[OPTIONS], &file->opts));
    file->short_opts = file->opts;
    file->short_opts.struct_size = offsetof(tsr_plan_opts, native_reductions);
    TSRI_TRY(add_array(file, &members[MOVES]));
    for (size_t i = 0; i < file->count; i++)
        if (!file->cases[i].error && !file->cases[i].move.from)
            return tsri_json_fail(&members[MOVES], "%s has no \"src\" and \"dst\"",
                                  file->cases[i].name);
    return TSR_OK;
}

/* Text beside a plan is often a comment. Its syntax error is then the better message. */
static tsr_status check_alone(const tsr_case_file *file, tsri_json_cursor *rest,
                              const tsri_json *plan)
{
    tsri_json next;
    if (file->count > 0 && file->cases[0].error)
        return tsri_fail(TSR_ERR_INVALID, "%s", file->cases[0].error);
    if (file->count == 0 && !tsri_json_more(rest))
        return TSR_OK;
    if (file->count == 0)
        TSRI_TRY(tsri_json_next(rest, &next));
    return tsri_json_fail(plan, "a stored plan must be alone in its file");
}

static tsr_status add_document(tsr_case_file *file, tsri_json_cursor *document)
{
    while (tsri_json_more(document)) {
        tsri_json value;
        tsr_status syntax = tsri_json_next(document, &value);
        if (tsri_json_find(&value, "moves").kind) {
            TSRI_TRY(check_alone(file, document, &value));
            return add_plan(file, &value);
        }
        /* In a broken array there is no telling where the next case starts. */
        if (syntax != TSR_OK && *value.begin == '[' && file->count == 0)
            return syntax;
        TSRI_TRY(value.kind == TSRI_JSON_ARRAY ? add_array(file, &value)
                                               : add_case(file, &value, syntax));
    }
    if (file->count == 0)
        return tsri_fail(TSR_ERR_INVALID, "%s has no cases", document->file);
    return TSR_OK;
}

tsr_status tsr_case_file_from_text(const char *text, size_t bytes, const char *label,
                                   tsr_case_file **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(text);
    tsri_json_cursor document;
    TSRI_TRY(tsri_json_open(text, bytes, label ? label : "<text>", &document));
    tsr_case_file *file = tsri_calloc(1, sizeof *file);
    if (!file)
        return TSR_ERR_NOMEM;
    tsr_status status = add_document(file, &document);
    tsri_layout_pool_free(&file->pool);
    if (status != TSR_OK) {
        tsr_case_file_destroy(file);
        return status;
    }
    *out = file;
    return TSR_OK;
}

tsr_status tsr_case_file_load(const char *path, tsr_case_file **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(path);
    char *text;
    size_t bytes;
    TSRI_TRY(tsri_json_read_file(path, &text, &bytes));
    tsr_status status = tsr_case_file_from_text(text, bytes, path, out);
    free(text);
    return status;
}

void tsr_case_file_destroy(tsr_case_file *file)
{
    if (!file)
        return;
    for (size_t i = 0; i < file->count; i++) {
        drop_contents(&file->cases[i]);
        free((char *)file->cases[i].name);
        free((char *)file->cases[i].error);
    }
    free((int *)file->opts.nodes);
    free(file->cases);
    free(file);
}

size_t tsr_case_file_count(const tsr_case_file *file)
{
    return file ? file->count : 0;
}

const tsr_case *tsr_case_file_at(const tsr_case_file *file, size_t index)
{
    return file && index < file->count ? &file->cases[index] : NULL;
}

const tsr_plan_opts *tsr_case_file_plan_opts(const tsr_case_file *file)
{
    return file && file->opts.struct_size ? &file->opts : NULL;
}

const tsr_plan_opts *tsri_case_file_short_plan_opts(const tsr_case_file *file)
{
    const tsr_plan_opts *opts = tsr_case_file_plan_opts(file);
    return opts && !opts->native_reductions && !opts->partial_on_zero ? &file->short_opts : opts;
}
