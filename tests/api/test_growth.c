/* Structs that start with `struct_size`, as an older and a newer program would give them. */
#include <stdlib.h>

#include "api/objects.h"
#include "support/table.h"

#ifdef HAVE_CUDA
#include <tessera/cuda.h>
#endif

enum {
    TAIL = 16, /* Bytes that a later version has added. */
    UNTOUCHED = 0x5a
};

/* Each of these passes `given` to a call that takes its type. */

static tsr_status layout(objects *o, void *given)
{
    tsr_layout *made;
    tsr_status status = tsr_layout_create(o->mesh, 1, o->shape, 0, NULL, given, &made);
    tsr_layout_destroy(made);
    return status;
}

static tsr_status plan(objects *o, void *given)
{
    tsr_plan *made;
    tsr_status status = tsr_plan_create(1, &o->move, given, &made);
    tsr_plan_destroy(made);
    return status;
}

static tsr_status fill(objects *o, void *given)
{
    return tsr_context_fill_plan_opts(o->context, given);
}

static tsr_status einsum(objects *o, void *given)
{
    tsr_strategies *made;
    o->einsum.wanted = NULL; /* Options are checked even where nothing has to be planned. */
    o->einsum.unplaced[0] = true;
    tsr_status status = tsr_einsum_from_inputs(&o->einsum, given, &made);
    tsr_strategies_destroy(made);
    return status;
}

static tsr_status einsum_plan(objects *o, void *given)
{
    return einsum(o, &(tsr_einsum_opts){.struct_size = sizeof(tsr_einsum_opts), .plan = given});
}

static tsr_status graph(objects *o, void *given)
{
    tsr_graph *made;
    tsr_status status = tsr_graph_create(o->mesh, given, &made);
    tsr_graph_destroy(made);
    return status;
}

/* Adds an input and an operator. One of them is `given`, and the other is the sample. */
static tsr_status build_graph(objects *o, const tsr_graph_input *input,
                              const tsr_graph_operator *op)
{
    tsr_graph *made;
    assert_ok(tsr_graph_create(o->mesh, NULL, &made));
    tsr_status status = tsr_graph_add_input(made, input);
    if (status == TSR_OK)
        status = tsr_graph_add_operator(made, op);
    tsr_graph_destroy(made);
    return status;
}

static tsr_status graph_input(objects *o, void *given)
{
    return build_graph(o, given, &o->graph_operator);
}

static tsr_status graph_operator(objects *o, void *given)
{
    return build_graph(o, &o->graph_input, given);
}

static tsr_status context(objects *o, void *given)
{
    (void)o;
    tsr_context *made;
    tsr_status status = tsr_context_create_threads(1, given, &made);
    tsr_context_destroy(made);
    return status;
}

static tsr_status transport(objects *o, void *given)
{
    (void)o;
    tsr_context *made;
    tsr_status status = tsr_context_create(given, NULL, &made);
    tsr_context_destroy(made);
    return status;
}

static tsr_status executor(objects *o, void *given)
{
    tsr_executor *made;
    tsr_status status = tsr_executor_create(o->context, o->plan, given, &made);
    tsr_executor_destroy(made);
    return status;
}

static tsr_status reshard(objects *o, void *given)
{
    return tsr_reshard(o->context, 1, &o->move, &o->buffers, given);
}

static tsr_status collective(objects *o, void *given)
{
    return tsr_all_gather(o->group, o->source, o->target, LENGTH, TSR_I32, given);
}

/* What the context gives back must state its own size, not the caller's. */
static tsr_status algorithm(objects *o, void *given)
{
    tsr_context *own;
    assert_ok(tsr_context_create_threads(1, NULL, &own));
    tsr_status status = tsr_context_add_algorithm(own, given);
    for (int i = 0; tsr_context_algorithm(own, o->algorithm.collective, i); i++)
        assert_int_equal(tsr_context_algorithm(own, o->algorithm.collective, i)->struct_size,
                         sizeof(tsr_algorithm));
    tsr_context_destroy(own);
    assert_int_equal(tsr_algorithm_check(given, 1, NULL, LENGTH, 0), status);
    return status;
}

#ifdef HAVE_CUDA
/* Asks for staging, which threads cannot do, so that no device is needed: the options have been
 * read once that is the complaint. */
static tsr_status cuda(objects *o, void *given)
{
    ((tsr_cuda_opts *)given)->transport = TSR_CUDA_STAGED;
    tsr_status status = tsr_context_enable_cuda(o->context, given);
    return strstr(tsr_last_error(), "staging needs") ? TSR_OK : status;
}
#endif

#define SIZE(type) .size = sizeof(type)
#define RESERVING(type) SIZE(type), .reserved = offsetof(type, reserved)

static const struct input {
    const char *name;
    tsr_status (*use)(objects *o, void *given);
    size_t size;
    size_t reserved; /* Its offset, or 0. */
    size_t shortest; /* With the fields that have no default. */
    size_t sample;   /* Where `objects` has a valid value; 0 if all zeros is one. */
} inputs[] = {
    {"layout", layout, RESERVING(tsr_layout_opts)},
    {"plan", plan, RESERVING(tsr_plan_opts)},
    {"filled plan", fill, SIZE(tsr_plan_opts)},
    {"einsum", einsum, SIZE(tsr_einsum_opts)},
    {"plan within einsum", einsum_plan, RESERVING(tsr_plan_opts)},
    {"graph", graph, RESERVING(tsr_graph_opts)},
    {"graph input", graph_input, RESERVING(tsr_graph_input),
     .shortest = offsetof(tsr_graph_input, frozen), .sample = offsetof(objects, graph_input)},
    {"graph operator", graph_operator, SIZE(tsr_graph_operator),
     .shortest = offsetof(tsr_graph_operator, sizes), .sample = offsetof(objects, graph_operator)},
    {"context", context, SIZE(tsr_context_opts)},
    {"transport", transport, SIZE(tsr_transport), .shortest = offsetof(tsr_transport, send),
     .sample = offsetof(objects, transport)},
    {"executor", executor, RESERVING(tsr_executor_opts)},
    {"reshard", reshard, SIZE(tsr_reshard_opts)},
    {"collective", collective, RESERVING(tsr_collective_opts)},
    {"algorithm", algorithm, SIZE(tsr_algorithm), .shortest = offsetof(tsr_algorithm, user),
     .sample = offsetof(objects, algorithm)},
#ifdef HAVE_CUDA
    {"cuda", cuda, RESERVING(tsr_cuda_opts), .shortest = offsetof(tsr_cuda_opts, choose_device)},
#endif
};

/* Gives a struct that claims `size` bytes, with 1 in byte `set` unless that is 0. What lies beyond
 * it would be a bad value of any field, and must be neither read nor written. */
static tsr_status give(objects *o, const struct input *c, size_t size, size_t set)
{
    _Alignas(max_align_t) unsigned char bytes[256] = {0};
    if (c->sample)
        memcpy(bytes, (char *)o + c->sample, c->size);
    memset(bytes + size, 0xff, sizeof bytes - size);
    memcpy(bytes, &size, sizeof size);
    if (set)
        bytes[set] = 1;
    tsr_status status = c->use(o, bytes);
    assert_memory_equal(bytes, &size, sizeof size);
    for (size_t at = size; size >= c->shortest && size >= sizeof size && at < sizeof bytes; at++)
        assert_int_equal(bytes[at], 0xff);
    return status;
}

static void check_input(void **state)
{
    const struct input *c = *state;
    void *o;
    assert_int_equal(make_objects(&o), 0);
    for (size_t size = c->shortest ? c->shortest : sizeof size; size <= c->size + TAIL;
         size += sizeof size)
        assert_ok(give(o, c, size, 0));
    assert_refused(give(o, c, c->size + TAIL, c->size), TSR_ERR_UNSUPPORTED, "does not know");
    assert_refused(give(o, c, c->size + TAIL, c->size + TAIL - 1), TSR_ERR_UNSUPPORTED,
                   "does not know");
    if (c->reserved)
        assert_refused(give(o, c, c->size, c->reserved), TSR_ERR_UNSUPPORTED, "reserved is");
    assert_refused(give(o, c, 0, 0), TSR_ERR_INVALID, "struct_size is 0");
    assert_refused(give(o, c, c->size - sizeof(size_t) / 2, 0), TSR_ERR_INVALID, "struct_size is");
    assert_int_equal(destroy_objects(&o), 0);
}

static tsr_status cost(objects *o, void *room)
{
    return tsr_plan_cost(o->plan, room);
}

static tsr_status planned(objects *o, void *room)
{
    return tsr_plan_rank_traffic(o->plan, 0, room);
}

static tsr_status counted(objects *o, void *room)
{
    return tsr_executor_traffic(o->executor, room);
}

static const struct input results[] = {
    {"cost", cost, SIZE(tsr_cost)},
    {"planned traffic", planned, SIZE(tsr_traffic)},
    {"counted traffic", counted, SIZE(tsr_traffic)},
};

/* One rank moves nothing, so each field that is written is zero. */
static void check_result(void **state)
{
    const struct input *c = *state;
    void *o;
    assert_int_equal(make_objects(&o), 0);
    for (size_t size = 0; size <= c->size + TAIL; size += sizeof size) {
        _Alignas(max_align_t) unsigned char bytes[256];
        memset(bytes, UNTOUCHED, sizeof bytes);
        memcpy(bytes, &size, sizeof size);
        assert_int_equal(c->use(o, bytes), size ? TSR_OK : TSR_ERR_INVALID);
        assert_memory_equal(bytes, &size, sizeof size);
        for (size_t at = sizeof size; at < sizeof bytes; at++)
            assert_int_equal(bytes[at], at < size && at < c->size ? 0 : UNTOUCHED);
    }
    assert_int_equal(destroy_objects(&o), 0);
}

static void a_newer_transport_that_is_refused_is_closed(void **state)
{
    objects *o = *state;
    struct {
        tsr_transport known;
        size_t added;
    } newer = {o->transport, 1};
    newer.known.struct_size = sizeof newer;
    assert_int_equal(transport(o, &newer), TSR_ERR_UNSUPPORTED);
    assert_int_equal(o->closed, 1);
}

#define assert_no_padding(type)                                                                    \
    do {                                                                                           \
        type value;                                                                                \
        memset(&value, 0xff, sizeof value);                                                        \
        __builtin_clear_padding(&value);                                                           \
        assert_null(memchr(&value, 0, sizeof value));                                              \
    } while (0)

/* Padding is not zero for certain, so a field could never be added in its place. */
static void none_has_padding(void **state)
{
    (void)state;
#if __has_builtin(__builtin_clear_padding)
    assert_no_padding(tsr_layout_opts);
    assert_no_padding(tsr_plan_opts);
    assert_no_padding(tsr_einsum_opts);
    assert_no_padding(tsr_graph_opts);
    assert_no_padding(tsr_graph_input);
    assert_no_padding(tsr_graph_operator);
    assert_no_padding(tsr_context_opts);
    assert_no_padding(tsr_transport);
    assert_no_padding(tsr_executor_opts);
    assert_no_padding(tsr_reshard_opts);
    assert_no_padding(tsr_collective_opts);
    assert_no_padding(tsr_algorithm);
    assert_no_padding(tsr_dtensor_opts);
    assert_no_padding(tsr_checkpoint_opts);
    assert_no_padding(tsr_load_opts);
    assert_no_padding(tsr_save_opts);
    assert_no_padding(tsr_convert_opts);
    assert_no_padding(tsr_path);
    assert_no_padding(tsr_cost);
    assert_no_padding(tsr_traffic);
#ifdef HAVE_CUDA
    assert_no_padding(tsr_cuda_opts);
#endif
#else
    skip();
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {WITH_OBJECTS(a_newer_transport_that_is_refused_is_closed),
                                       cmocka_unit_test(none_has_padding)};
    return RUN_TABLE(inputs, check_input) + RUN_TABLE(results, check_result) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
