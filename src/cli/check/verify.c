/* Ranks that differ only on Replicate and Partial axes hold the same indices and form a team. Its
 * first member collects the others' targets piece by piece and judges them. Ranks of different
 * teams that hold a repeated block then compare their copies, in pairs. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check/expected.h"

enum {
    PIECE_BYTES = 256 << 10 /* Of all terms together. */
};

typedef struct verifier {
    const oracle *check;
    const oracle_link *link;
    const tsr_mesh *mesh;
    int rank;
    holding held;
    size_t size;      /* Of an element. */
    int64_t piece;    /* Elements judged at a time. */
    int replicas;     /* Of each term, within the team. */
    char *terms;      /* One piece for each term. */
    char *spare;      /* Room for a piece: another rank's copy, or the expected values. */
    number *reducing; /* One for each term. */
    tsr_status status;
} verifier;

static int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* The teammate that holds a given replica of a given term. */
static int teammate(const verifier *v, int term, int replica)
{
    const tsr_placement *placements = tsr_layout_placements(v->check->move.to);
    int position = 0;
    for (int axis = 0; axis < tsr_mesh_axis_count(v->mesh); axis++) {
        const int size = tsr_mesh_axis_size(v->mesh, axis);
        int coordinate = v->held.coordinate[axis];
        if (!tsr_placement_is_shard(placements[axis])) {
            int *digits = placements[axis].kind == TSR_PARTIAL ? &term : &replica;
            coordinate = *digits % size;
            *digits /= size;
        }
        position = position * size + coordinate;
    }
    return tsr_mesh_rank(v->mesh, position);
}

static void describe(const verifier *v, number value, char *text, size_t capacity)
{
    if (number_format_of(v->check->move.to_dtype)->is_complex)
        snprintf(text, capacity, "%.17Lg%+.17Lgi", value.re, value.im);
    else
        snprintf(text, capacity, "%.20Lg", value.re);
}

/* Keeps the first fault. */
static void report(verifier *v, int rank, int64_t local, const char *verb, number got,
                   const char *standard, number wanted)
{
    if (v->status != TSR_OK)
        return;
    int64_t element;
    char index[200];
    char got_text[80];
    char wanted_text[80];
    holding_run(&v->held, local, &element);
    oracle_name_index(v->check, element, index, sizeof index);
    describe(v, got, got_text, sizeof got_text);
    describe(v, wanted, wanted_text, sizeof wanted_text);
    v->status = tsr_fail(TSR_ERR_MISMATCH, "element %s on rank %d %s %s, %s %s", index, rank, verb,
                         got_text, standard, wanted_text);
}

static number reduce_terms(const verifier *v, int64_t offset, bool wide)
{
    const tsr_dtype dtype = v->check->move.to_dtype;
    const term_levels *levels = &v->check->target_levels;
    for (int term = 0; term < levels->term_count; term++)
        v->reducing[term] =
            number_load(dtype, v->terms + (size_t)(term * v->piece + offset) * v->size);
    const number total = number_reduce(levels, dtype, wide, v->reducing);
    return levels->count ? number_cast(dtype, dtype, total) : total;
}

/* Judges one element by value, unless it is a plain copy, whose bits were found to differ. Copies
 * under an average of f64 are exact only in wide arithmetic. */
static void judge_element(verifier *v, int64_t start, int64_t offset, int64_t element)
{
    const oracle *check = v->check;
    const number wanted = number_load(check->move.to_dtype, v->spare + (size_t)offset * v->size);
    const long double slack = oracle_slack(check, element);
    if (isinf(slack))
        return;
    const number got = reduce_terms(v, offset, false);
    if (check->is_plain_copy || !(number_near(got, wanted, slack) ||
                                  number_near(reduce_terms(v, offset, true), wanted, slack)))
        report(v, v->rank, start + offset, check->target_levels.count ? "reduces to" : "is", got,
               "not", wanted);
}

static void judge_piece(verifier *v, int64_t start, int64_t count)
{
    const bool is_partial = v->check->target_levels.count > 0;
    for (int64_t offset = 0; offset < count && v->status == TSR_OK;) {
        int64_t first;
        int64_t run = holding_run(&v->held, start + offset, &first);
        if (run > count - offset)
            run = count - offset;
        const char *got = v->terms + (size_t)offset * v->size;
        char *wanted = v->spare + (size_t)offset * v->size;
        oracle_expect(v->check, first, run, wanted);
        if (is_partial || memcmp(got, wanted, (size_t)run * v->size) != 0)
            for (int64_t i = 0; i < run; i++, got += v->size, wanted += v->size)
                if (is_partial || memcmp(got, wanted, v->size) != 0)
                    judge_element(v, start, offset + i, first + i);
        offset += run;
    }
}

static void compare_copies(verifier *v, int rank, int64_t start, size_t bytes, const char *term)
{
    const tsr_dtype dtype = v->check->move.to_dtype;
    if (memcmp(term, v->spare, bytes) == 0)
        return;
    size_t at = 0;
    while (memcmp(term + at, v->spare + at, v->size) == 0)
        at += v->size;
    report(v, rank, start + (int64_t)(at / v->size), "is", number_load(dtype, v->spare + at),
           "but its replica has the bits of", number_load(dtype, term + at));
}

/* Carries on after a fault, since teammates are sending. */
static void lead_piece(verifier *v, const char *target, int64_t start, int64_t count)
{
    const size_t offset = (size_t)start * v->size;
    const size_t bytes = (size_t)count * v->size;
    const int term_count = v->check->target_levels.term_count;
    const size_t stride = (size_t)v->piece * v->size;
    memcpy(v->terms, target + offset, bytes);
    for (int term = 1; term < term_count; term++)
        v->link->receive(v->link->user, teammate(v, term, 0), offset, bytes,
                         v->terms + term * stride);
    judge_piece(v, start, count);
    for (int term = 0; term < term_count; term++) {
        for (int replica = 1; replica < v->replicas; replica++) {
            const int rank = teammate(v, term, replica);
            v->link->receive(v->link->user, rank, offset, bytes, v->spare);
            compare_copies(v, rank, start, bytes, v->terms + term * stride);
        }
    }
}

/* Whether two positions hold the same term, and only a repeated block or explicit ranges could
 * give them the same element. */
static bool may_share_blocks(const verifier *v, int other)
{
    const tsr_placement *placements = tsr_layout_placements(v->check->move.to);
    const int axis_count = tsr_mesh_axis_count(v->mesh);
    uint32_t repeating = 0;
    for (int axis = 0; axis < axis_count; axis++)
        if (placements[axis].kind == TSR_SHARD_RANGES)
            repeating = UINT32_MAX;
        else if (placements[axis].repeat)
            repeating |= 1U << placements[axis].dim;
    for (int axis = axis_count - 1; axis >= 0; axis--) {
        const int size = tsr_mesh_axis_size(v->mesh, axis);
        if (other % size != v->held.coordinate[axis] &&
            !(tsr_placement_is_shard(placements[axis]) && repeating >> placements[axis].dim & 1))
            return false;
        other /= size;
    }
    return true;
}

/* Of the elements that both hold, the higher rank sends its copies to the lower. */
static void compare_shared(verifier *v, const char *target, int rank, const holding *theirs)
{
    for (int64_t own = 0, other = 0; own < v->held.count && other < theirs->count;) {
        int64_t own_element;
        int64_t other_element;
        const int64_t own_run = holding_run(&v->held, own, &own_element);
        const int64_t other_run = holding_run(theirs, other, &other_element);
        if (own_element < other_element) {
            own += smaller(own_run, other_element - own_element);
            continue;
        }
        if (other_element < own_element) {
            other += smaller(other_run, own_element - other_element);
            continue;
        }
        const int64_t count = smaller(smaller(own_run, other_run), PIECE_BYTES / (int64_t)v->size);
        const size_t bytes = (size_t)count * v->size;
        if (v->rank < rank) {
            v->link->receive(v->link->user, rank, (size_t)other * v->size, bytes, v->spare);
            compare_copies(v, rank, own, bytes, target + (size_t)own * v->size);
        } else if (v->link->send) {
            v->link->send(v->link->user, rank, target + (size_t)own * v->size, bytes);
        }
        own += count;
        other += count;
    }
}

/* All ranks take their partners in the order of positions, so no two wait for each other. */
static tsr_status compare_repeated_blocks(verifier *v, const char *target)
{
    tsr_status status = TSR_OK;
    for (int position = 0; status == TSR_OK && position < tsr_mesh_size(v->mesh); position++) {
        const int rank = tsr_mesh_rank(v->mesh, position);
        if (rank == v->rank || !may_share_blocks(v, position))
            continue;
        holding theirs;
        status = holding_open(v->check->move.to, position, &theirs);
        if (status == TSR_OK)
            compare_shared(v, target, rank, &theirs);
        holding_close(&theirs);
    }
    return status;
}

static tsr_status walk_target(verifier *v, const char *target)
{
    const oracle *check = v->check;
    const int term_count = check->target_levels.term_count;
    /* Without a reduction the expected bits are known, so each rank can judge itself. */
    const bool alone = !check->target_levels.count && !check->recipe.levels.count;
    const int leader = alone ? v->rank : teammate(v, 0, 0);
    v->replicas = 1;
    for (int axis = 0; !alone && axis < tsr_mesh_axis_count(v->mesh); axis++)
        if (tsr_layout_placements(check->move.to)[axis].kind == TSR_REPLICATE)
            v->replicas *= tsr_mesh_axis_size(v->mesh, axis);
    v->piece = PIECE_BYTES / (int64_t)v->size / term_count + 1;
    if (v->piece > v->held.count)
        v->piece = v->held.count;

    v->terms = malloc((size_t)v->piece * v->size * (size_t)term_count);
    v->spare = malloc(PIECE_BYTES + v->size);
    v->reducing = malloc((size_t)term_count * sizeof *v->reducing);
    if (!v->terms || !v->spare || !v->reducing)
        return tsr_fail(TSR_ERR_NOMEM, "no memory to check rank %d", v->rank);

    for (int64_t start = 0; start < v->held.count; start += v->piece) {
        const int64_t count = smaller(v->piece, v->held.count - start);
        if (v->rank == leader)
            lead_piece(v, target, start, count);
        else if (v->link->send)
            v->link->send(v->link->user, leader, target + (size_t)start * v->size,
                          (size_t)count * v->size);
    }
    const tsr_status status = alone ? TSR_OK : compare_repeated_blocks(v, target);
    return status == TSR_OK ? v->status : status;
}

tsr_status oracle_verify(const oracle *check, int rank, const void *target, const oracle_link *link)
{
    verifier v = {.check = check,
                  .link = link,
                  .mesh = tsr_layout_mesh(check->move.to),
                  .rank = rank,
                  .size = tsr_dtype_size(check->move.to_dtype)};
    const int position = tsr_mesh_position(v.mesh, rank);
    if (position < 0)
        return TSR_OK;
    tsr_status status = holding_open(check->move.to, position, &v.held);
    if (status == TSR_OK && v.held.count > 0)
        status = walk_target(&v, target);
    holding_close(&v.held);
    free(v.terms);
    free(v.spare);
    free(v.reducing);
    return status;
}

static void read_in_place(void *user, int rank, size_t offset, size_t bytes, void *data)
{
    const char *const *targets = user;
    memcpy(data, targets[rank] + offset, bytes);
}

tsr_status oracle_verify_all(const oracle *check, const void *const *targets)
{
    const tsr_mesh *mesh = tsr_layout_mesh(check->move.to);
    const oracle_link link = {.user = (void *)targets, .receive = read_in_place};
    tsr_status status = TSR_OK;
    for (int position = 0; status == TSR_OK && position < tsr_mesh_size(mesh); position++) {
        const int rank = tsr_mesh_rank(mesh, position);
        status = oracle_verify(check, rank, targets[rank], &link);
    }
    return status;
}
