#include <math.h>
#include <stdio.h>

#include "bench/tune.h"
#include "common/print.h"
#include "common/timing.h"

enum {
    MOST_SIZES = 32,
    MOST_ALGORITHMS = 16,
    LAUNCHES = 5,
    LAUNCH_BYTES = 2 << 20,
    MOST_CALLS = 100,
    LINK_BYTES = 8 << 20
};

/* Noise should not change the choice from one size to the next. */
static const double worth_changing = 0.95;

typedef struct race {
    int size_count;
    int algorithm_count;
    size_t sizes[MOST_SIZES];
    const char *names[MOST_ALGORITHMS];
    bool dropped[MOST_ALGORITHMS];
    double seconds[MOST_SIZES][MOST_ALGORITHMS]; /* Infinite where it cannot run. */
} race;

static int calls_for(size_t bytes)
{
    return (int)fmax(1, fmin(MOST_CALLS, LAUNCH_BYTES / (double)(bytes + 1)));
}

/* Says which algorithms can run at this size, and drops those that are wrong. */
static tsr_status qualify(rig *r, race *all, double *seconds)
{
    for (int a = 0; a < all->algorithm_count; a++) {
        double wrong = 0;
        r->opts.algorithm = all->names[a];
        const tsr_status status = all->dropped[a] ? TSR_OK : rig_verify(r, &wrong);
        if (status != TSR_OK && status != TSR_ERR_UNSUPPORTED)
            return status;
        if (wrong && r->ranks->rank == 0)
            printf("  %s: dropped %s, which got %.0f element(s) wrong at %zu bytes\n",
                   tsr_collective_name(r->collective), all->names[a], wrong, r->bytes);
        all->dropped[a] |= wrong > 0;
        seconds[a] = status == TSR_OK && !all->dropped[a] ? 0 : INFINITY;
    }
    return TSR_OK;
}

/* The algorithms take turns, so that no disturbance falls on one. The slowest rank counts. */
static tsr_status race_at_size(rig *r, race *all, double *seconds)
{
    double launches[MOST_ALGORITHMS][LAUNCHES] = {0};
    tsr_status status = qualify(r, all, seconds);
    for (int launch = 0; launch < LAUNCHES; launch++) {
        for (int a = 0; status == TSR_OK && a < all->algorithm_count; a++) {
            r->opts.algorithm = all->names[a];
            if (isfinite(seconds[a]))
                status = rig_time(r, rig_call_tessera, calls_for(r->bytes), &launches[a][launch]);
        }
    }
    status = team_agree(r->ranks, status);
    for (int a = 0; a < all->algorithm_count; a++)
        if (isfinite(seconds[a]))
            seconds[a] = timing_median(launches[a], LAUNCHES);
    team_summarise(r->ranks, TEAM_MOST, seconds, (size_t)all->algorithm_count);
    return status;
}

/* -1 if no algorithm is left. */
static int winner(const race *all, int size, int incumbent)
{
    const double *seconds = all->seconds[size];
    int best = -1;
    for (int a = 0; a < all->algorithm_count; a++)
        if (!all->dropped[a] && isfinite(seconds[a]) && (best < 0 || seconds[a] < seconds[best]))
            best = a;
    return best >= 0 && incumbent >= 0 && seconds[best] > worth_changing * seconds[incumbent]
               ? incumbent
               : best;
}

/* A rule reaches halfway, geometrically, to the next size; the last has no end. */
static tsr_status save_rules(const race *all, const char *collective, json_t *entry)
{
    json_t *rules = json_array();
    bool failed = json_object_set_new(entry, collective, rules) != 0;
    printf("  %s:", collective);
    for (int size = 0, current = winner(all, 0, -1); !failed && size < all->size_count; size++) {
        if (current < 0)
            return tsr_fail(TSR_ERR_MISMATCH, "no algorithm of %s gives the right result",
                            collective);
        const bool last = size + 1 == all->size_count;
        const int next = last ? -1 : winner(all, size + 1, current);
        if (next == current)
            continue;
        const json_int_t end = 2 * (json_int_t)all->sizes[size];
        failed = json_array_append_new(
            rules, last ? json_pack("{ss}", "algorithm", all->names[current])
                        : json_pack("{sIss}", "max_bytes", end, "algorithm", all->names[current]));
        if (last)
            printf(" %s\n", all->names[current]);
        else
            printf(" %s to %s,", all->names[current], format_bytes((double)end).text);
        current = next;
    }
    fflush(stdout);
    return failed ? tsr_fail(TSR_ERR_NOMEM, "no memory for the rules") : TSR_OK;
}

tsr_status tune_algorithms(rig *r, size_t min_bytes, size_t max_bytes, json_t *entry)
{
    race all = {0};
    for (const tsr_algorithm *a;
         all.algorithm_count < MOST_ALGORITHMS &&
         (a = tsr_context_algorithm(r->ranks->context, r->collective, all.algorithm_count));)
        all.names[all.algorithm_count++] = a->name;
    tsr_status status = TSR_OK;
    for (size_t bytes = min_bytes; status == TSR_OK && bytes <= max_bytes; bytes *= 4) {
        rig_resize(r, bytes);
        all.sizes[all.size_count] = bytes;
        status = race_at_size(r, &all, all.seconds[all.size_count++]);
    }
    r->opts.algorithm = NULL;
    if (status != TSR_OK)
        return status;
    return team_agree(r->ranks, r->ranks->rank == 0
                                    ? save_rules(&all, tsr_collective_name(r->collective), entry)
                                    : TSR_OK);
}

/* From rank 0 to its partner and back. */
static tsr_status ping_pong(const rig *r)
{
    const int rank = r->ranks->rank;
    const int64_t bytes = (int64_t)r->bytes;
    if (rank != 0 && rank != r->partner)
        return TSR_OK;
    tsr_status status = TSR_OK;
    for (int leg = 0; status == TSR_OK && leg < 2; leg++)
        status = (rank == 0) == (leg == 0)
                     ? tsr_send(r->group, r->input, bytes, TSR_U8, r->partner - rank, &r->opts)
                     : tsr_receive(r->group, r->output, bytes, TSR_U8, r->partner - rank, &r->opts);
    return status;
}

static tsr_status time_one_way(rig *r, size_t bytes, double *seconds)
{
    double launches[LAUNCHES] = {0};
    tsr_status status = TSR_OK;
    rig_resize(r, 0);
    r->bytes = bytes;
    for (int launch = 0; status == TSR_OK && launch < LAUNCHES; launch++)
        status = rig_time(r, ping_pong, calls_for(bytes), &launches[launch]);
    *seconds = timing_median(launches, LAUNCHES) / 2;
    return team_agree(r->ranks, status);
}

static tsr_status tune_link(rig *r, size_t bytes, const char *key, json_t *entry)
{
    double latency;
    double seconds;
    tsr_status status = time_one_way(r, 1, &latency);
    if (status == TSR_OK)
        status = time_one_way(r, bytes, &seconds);
    if (status != TSR_OK || r->ranks->rank != 0)
        return status;
    const double speed = (double)bytes / fmax(seconds - latency, seconds / 2) * 1e-9;
    printf("  %s: %.3g us, %.3g GB/s\n", key, latency * 1e6, speed);
    json_object_set_new(
        entry, key,
        json_pack("{sfsf}", "latency_us", latency * 1e6, "gigabytes_per_second", speed));
    return TSR_OK;
}

tsr_status tune_links(rig *r, size_t max_bytes, json_t *entry)
{
    const int *nodes = tsr_context_nodes(r->ranks->context);
    tsr_status status = TSR_OK;
    for (int apart = 0; status == TSR_OK && apart < 2; apart++) {
        r->partner = 1;
        while (r->partner < r->ranks->size && (nodes[r->partner] != nodes[0]) != apart)
            r->partner++;
        if (r->partner < r->ranks->size)
            status = tune_link(r, max_bytes < LINK_BYTES ? max_bytes : LINK_BYTES,
                               apart ? "between_nodes" : "inside_nodes", entry);
    }
    return status;
}
