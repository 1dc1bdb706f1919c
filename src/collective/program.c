/* Making programs, and a group's cache of them. */
#include "collective/program.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    CACHED_PROGRAMS = 256
};

void tsri_programs_destroy(tsr_group *group, tsri_program *first)
{
    for (tsri_program *program = first, *next; program; program = next) {
        next = program->next;
        group->library->scratch_lost |= program->executor && program->executor->staging_lost;
        tsr_executor_destroy(program->executor);
        free(program->shape.requests);
        free(program->shape.counts);
        free(program->recipes);
        free(program);
    }
}

static uint64_t hash_recipe(uint64_t hash, const tsri_recipe *recipe)
{
    for (const char *c = recipe ? recipe->algorithm.name : ""; *c; c++)
        hash = tsri_hash(hash, (unsigned char)*c);
    return tsri_hash(hash, recipe ? recipe->version : 0);
}

uint64_t tsri_shape_signature(const tsr_group *group, const tsri_shape *shape)
{
    uint64_t hash = group->hash;
    for (const tsri_request *r = shape->requests; r < shape->requests + shape->request_count; r++) {
        const int64_t fields[] = {r->count,  r->kind,   r->dtype, r->op,
                                  r->memory, r->uneven, r->peer,  r->reproducible};
        for (size_t i = 0; i < TSRI_COUNT(fields); i++)
            hash = tsri_hash(hash, (uint64_t)fields[i]);
        for (int i = 0; r->uneven && !tsri_request_is_ragged(r) && i < group->size; i++)
            hash = tsri_hash(hash, (uint64_t)shape->counts[r->first_count + (size_t)i]);
        hash = hash_recipe(hash, r->recipe);
    }
    return hash | 1ULL << 63;
}

/* As in "all_reduce (sum of 1024 f32, by ring)". */
static void describe(tsri_program *program)
{
    const tsri_request *r = program->shape.requests;
    char count[24] = "uneven";
    char detail[64] = "";
    char more[32] = "";
    bool reduces = tsri_collective_reduces((tsr_collective)r->kind);
    if (!r->uneven)
        (void)snprintf(count, sizeof count, "%" PRId64, r->count);
    int length = r->kind < TSR_BROADCAST
                     ? 0
                     : snprintf(detail, sizeof detail, " %s group rank %d",
                                r->kind == TSRI_SEND ? "to" : "from", (int)r->peer);
    if (program->recipes[0])
        (void)snprintf(detail + length, sizeof detail - (size_t)length, ", by %s",
                       program->recipes[0]->algorithm.name);
    if (program->shape.request_count > 1)
        (void)snprintf(more, sizeof more, " and %zu more", program->shape.request_count - 1);
    if (snprintf(program->description, sizeof program->description, "%s (%s%s%s %s%s)%s",
                 tsri_request_name(r), reduces ? tsr_op_name(r->op) : "", reduces ? " of " : "",
                 count, tsr_dtype_name(r->dtype), detail, more) < 0)
        program->description[0] = 0;
}

static tsr_status choose_recipes(const tsr_group *group, tsri_program *program)
{
    const tsri_shape *shape = &program->shape;
    for (size_t i = 0; i < shape->request_count && !tsri_request_is_transfer(shape->requests);
         i++) {
        tsr_call call;
        TSRI_TRY(tsri_request_call(group, &shape->requests[i], shape->counts, &call));
        TSRI_TRY(tsri_recipe_choose(group, &call, shape->requests[i].recipe, &program->recipes[i]));
        program->choices = hash_recipe(program->choices, program->recipes[i]);
        program->native_count += tsri_recipe_is_native(program->recipes[i]);
    }
    return TSR_OK;
}

static tsr_status compile(const tsr_group *group, tsri_program *program)
{
    const tsri_shape *shape = &group->calls.shape;
    program->shape = *shape;
    program->shape.requests =
        tsri_duplicate(shape->requests, shape->request_count, sizeof *shape->requests);
    program->shape.counts = tsri_duplicate(shape->counts, shape->count_count, sizeof(int64_t));
    program->recipes = tsri_calloc(shape->request_count, sizeof(tsri_recipe *));
    tsr_executor *executor = program->executor = tsri_calloc(1, sizeof *executor);
    if (!program->shape.requests || !program->shape.counts || !program->recipes || !executor)
        return TSR_ERR_NOMEM;
    executor->context = group->context;
    executor->name = program->description;
    executor->group = group->registered;
    executor->spans_nodes = group->node_count > 1;
    executor->flow.device = &group->context->devices[shape->requests->memory];
    program->signature = tsri_shape_signature(group, shape);
    TSRI_TRY(choose_recipes(group, program));
    describe(program);

    tsri_actions actions = {0};
    tsr_status status = tsri_program_lower(group, program, &actions);
    if (status == TSR_OK)
        status = tsri_program_schedule(program, &actions);
    free(actions.items);
    (void)tsri_arena_finish(&actions.arena);
    if (status == TSR_ERR_INVALID)
        return tsri_fail(status, "%s: %s", program->description, tsr_last_error());
    TSRI_TRY(status);
    return tsri_executor_adopt(executor);
}

/* Only to dismiss most programs quickly. */
static uint64_t key_of(const tsri_shape *shape)
{
    uint64_t key = 0;
    for (const tsri_request *r = shape->requests; r < shape->requests + shape->request_count; r++)
        key =
            key * 1000003 + (uint64_t)(r->lengths[0] * 31 + r->lengths[1]) * 8 + (uint64_t)r->kind;
    return key;
}

static bool same_shape(const tsri_shape *a, const tsri_shape *b)
{
    return a->request_count == b->request_count && a->count_count == b->count_count &&
           memcmp(a->requests, b->requests, a->request_count * sizeof *a->requests) == 0 &&
           (!a->count_count || memcmp(a->counts, b->counts, a->count_count * sizeof(int64_t)) == 0);
}

tsr_status tsri_program_get(tsr_group *group, tsri_program **out)
{
    uint64_t key = key_of(&group->calls.shape);
    tsri_program **link = &group->programs;
    int passed = 0;
    for (; *link && ((*link)->key != key || !same_shape(&(*link)->shape, &group->calls.shape));
         link = &(*link)->next) {
        if (++passed == CACHED_PROGRAMS) {
            tsri_programs_destroy(group, *link);
            *link = NULL;
            break;
        }
    }
    tsri_program *program = *link;
    *out = NULL;
    if (program) {
        *link = program->next;
    } else {
        program = tsri_calloc(1, sizeof *program);
        tsr_status status = program ? compile(group, program) : TSR_ERR_NOMEM;
        if (status != TSR_OK) {
            tsri_programs_destroy(group, program);
            return status;
        }
        program->key = key;
    }
    program->next = group->programs;
    *out = group->programs = program;
    return TSR_OK;
}
