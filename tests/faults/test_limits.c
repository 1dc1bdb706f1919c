/* Shared memory takes address space as it is used, and survives the limits of a process. */
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "comm/context.h"
#include "faults/processes.h"
#include "support/allocations.h"
#include "support/table.h"

enum {
    MIB = 1 << 20
};

static size_t address_space(void)
{
    char text[64] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    expect(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    return strtoull(text, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    expect(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
    expect(setrlimit(resource, &limit) == 0);
}

static tsr_context *open_context(const tsr_transport *transport)
{
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60, .trace_entries = 16};
    tsr_context *context;
    expect_ok(tsr_context_create(transport, &opts, &context));
    return context;
}

/* Whether the source goes out as one view, which the receiver reads in the shared heap. */
static bool is_read_in_place(const reversal *r)
{
    const tsr_context *context = r->context;
    const tsri_device *host = &context->devices[TSR_MEMORY_HOST];
    const tsri_peer *peer = tsri_context_peer(context, context->size - 1 - context->rank);
    tsri_send_source source = {.data = (char *)r->source,
                               .bytes = (uint64_t)r->count * sizeof(int32_t)};
    return peer && host->expose(host->self, peer, &source, &(tsri_remote_view){0});
}

/* `fallback` is part of the reason, or NULL if there is no fall-back. */
static void expect_path(const tsr_context *context, int rank, const char *name,
                        const char *fallback)
{
    tsr_path path = TSR_PATH_INIT;
    expect_ok(tsr_context_path(context, TSR_MEMORY_HOST, rank, &path));
    (void)tsr_fail(TSR_OK, "%s: %s", path.name, path.reason); /* For a failure's report. */
    expect(strcmp(path.name, name) == 0 && path.reason[0]);
    expect(fallback ? path.fallback && strstr(path.reason, fallback) : !path.fallback);
}

static void keep_many_contexts(const tsr_transport *transport, const void *unused)
{
    static reversal moves[800];
    (void)unused;
    set_limit(RLIMIT_NOFILE, 64);
    size_t before = address_space();
    for (int i = 0; i < 800; i++) {
        moves[i] = reversal_open(open_context(transport), 1024);
        for (int rank = 0; rank < transport->size; rank++)
            expect_path(moves[i].context, rank, rank == transport->rank ? "local" : "shared_memory",
                        NULL);
    }
    expect(address_space() - before < (size_t)800 * 64 * MIB);
    for (int i = 0; i < 800; i++) {
        reversal_run(&moves[i], i);
        expect(is_read_in_place(&moves[i]));
    }
}

static void eight_hundred_contexts_of_eight_ranks_share_memory(void **state)
{
    (void)state;
    run_processes(8, keep_many_contexts, NULL);
}

/* An executor made before the heap grew runs on each new buffer, and the old ones stay put. */
static void grow_the_heap(const tsr_transport *transport, const void *unused)
{
    (void)unused;
    reversal r = reversal_open(open_context(transport), 4096);
    int32_t *first = r.source;
    reversal_run(&r, 0);
    int32_t first_value = *first;
    for (int round = 1; round <= 12; round++) {
        size_t bytes = ((size_t)64 << 10 << round) + (size_t)transport->rank;
        char *buffer;
        expect_ok(tsr_buffer_alloc(r.context, TSR_MEMORY_HOST, bytes, (void **)&buffer));
        r.source = (int32_t *)(buffer + bytes / 4 * 4) - r.count;
        long allocations = allocations_by_this_thread();
        reversal_run(&r, round);
        reversal_run(&r, -round);
        expect(allocations_by_this_thread() == allocations);
        expect(is_read_in_place(&r));
    }
    expect(*first == first_value);
    /* Freed room is used again. */
    expect_ok(tsr_context_barrier(r.context));
    size_t before = address_space();
    for (int round = 0; round < 100; round++) {
        void *buffer;
        expect_ok(tsr_buffer_alloc(r.context, TSR_MEMORY_HOST, (size_t)100 * MIB, &buffer));
        expect_ok(tsr_buffer_free(r.context, TSR_MEMORY_HOST, buffer));
    }
    expect(address_space() - before < (size_t)1024 * MIB);
}

static void the_heap_grows_under_a_prepared_run(void **state)
{
    (void)state;
    run_processes(2, grow_the_heap, NULL);
}

static const struct limit {
    const char *name;
    int resource;
    size_t bytes;
    int64_t count;
    bool shared;
    bool in_place;
    const char *fallback; /* Part of the reason, if there is one. */
} limits[] = {
    {"ulimit -f of 1 GiB", RLIMIT_FSIZE, 1024 << 20, MIB, true, true, NULL},
    {"ulimit -f of 1 MiB", RLIMIT_FSIZE, MIB, 4096, true, true, NULL},
    {"ulimit -f of 512 KiB", RLIMIT_FSIZE, MIB / 2, 4096, true, true, NULL},
    {"a buffer longer than ulimit -f", RLIMIT_FSIZE, MIB, MIB, true, false, "ulimit -f"},
    {"ulimit -f of 0", RLIMIT_FSIZE, 0, 4096, false, false, "rank 1 cannot make"},
    {"no file descriptor", RLIMIT_NOFILE, 0, 4096, false, false, "Too many open files"},
    {"ulimit -v of 512 MiB", RLIMIT_AS, 512 << 20, MIB, true, true, NULL},
};

/* Only rank 1 has the limit. */
static void run_under_limit(const tsr_transport *transport, const void *row)
{
    const struct limit *limit = row;
    if (transport->rank == 1)
        set_limit(limit->resource,
                  limit->bytes + (limit->resource == RLIMIT_AS ? address_space() : 0));
    reversal r = reversal_open(open_context(transport), limit->count);
    reversal_run(&r, 0);
    expect((r.context->peer_count > 0) == limit->shared);
    expect(is_read_in_place(&r) == limit->in_place);
    expect_path(r.context, (transport->rank + 1) % transport->size,
                limit->shared ? "shared_memory" : "transport", limit->fallback);
}

static void check_limit(void **state)
{
    run_processes(4, run_under_limit, *state);
}

/* Rank 1 runs out of address space after its executor is made, and then rank 0's heap grows. */
static void run_without_address_space(const tsr_transport *transport, const void *unused)
{
    (void)unused;
    reversal r = reversal_open(open_context(transport), MIB);
    reversal_run(&r, 0);
    if (transport->rank == 1)
        set_limit(RLIMIT_AS, address_space() + (size_t)16 * MIB);
    expect_ok(tsr_context_barrier(r.context));
    if (transport->rank == 0)
        expect_ok(
            tsr_buffer_alloc(r.context, TSR_MEMORY_HOST, (size_t)64 * MIB, (void **)&r.source));
    for (int round = 1; round < 8; round++)
        reversal_run(&r, round);
    expect(is_read_in_place(&r) == (transport->rank == 1));
    expect_path(r.context, !transport->rank, "shared_memory", "rank 1 has no address space");
}

static void a_heap_that_cannot_be_mapped_is_copied(void **state)
{
    (void)state;
    run_processes(2, run_without_address_space, NULL);
}

static void ask_for_other_paths(const tsr_transport *transport, const void *unused)
{
    (void)unused;
    tsr_context *context;
    tsr_context_opts opts = {sizeof opts, .ranks_per_node = 2};
    expect_ok(tsr_context_create(transport, &opts, &context));
    expect_path(context, transport->rank ^ 1, "shared_memory", NULL);
    expect_path(context, transport->rank ^ 2, "transport", NULL);
    opts.no_peer_memory = true;
    expect_ok(tsr_context_create(transport, &opts, &context));
    expect_path(context, transport->rank ^ 1, "transport", NULL);

    tsr_path path = TSR_PATH_INIT;
    expect_refused(tsr_context_path(context, TSR_MEMORY_HOST, 4, &path), TSR_ERR_INVALID, "rank 4");
    expect_refused(tsr_context_path(context, TSR_MEMORY_HOST, -1, &path), TSR_ERR_INVALID, "-1");
    expect_refused(tsr_context_path(context, TSR_MEMORY_CUDA, 0, &path), TSR_ERR_UNSUPPORTED,
                   "CUDA");
    expect_refused(tsr_context_path(context, TSR_MEMORY_HOST, 0, NULL), TSR_ERR_INVALID, "path");
    tsr_context *threads[2];
    expect_ok(tsr_context_create_threads(2, NULL, threads));
    expect_path(threads[0], 1, "threads", NULL);
}

static void a_chosen_path_is_no_fallback(void **state)
{
    (void)state;
    run_processes(4, ask_for_other_paths, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chosen_path_is_no_fallback),
        cmocka_unit_test(a_heap_that_cannot_be_mapped_is_copied),
        cmocka_unit_test(the_heap_grows_under_a_prepared_run),
        cmocka_unit_test(eight_hundred_contexts_of_eight_ranks_share_memory),
    };
    return RUN_TABLE(limits, check_limit) + cmocka_run_group_tests(tests, NULL, NULL);
}
