#include "sync/checker.h"

#include "base/status.h"

/* An array is used if this rank's tasks or any move use it, or a view of it. */
static void mark_used(const tsri_program *p, bool *used)
{
    for (size_t i = 0; i < p->list.count; i++)
        used[p->list.items[i].slices.source] = used[p->list.items[i].slices.target] = true;
    for (size_t i = 0; i < p->task_count; i++)
        for (int operand = 0; operand < TSRI_TASK_OPERANDS; operand++)
            used[p->tasks[i].operands[operand].array] = true;
    for (size_t i = p->array_count; i--;)
        used[p->homes[i].array] |= used[i];
}

static tsr_status describe(tsri_checker *checker, const tsri_program *p, size_t first_target,
                           const bool *used, tsr_move *moves, tsr_strides *strides)
{
    for (size_t i = 0, index = TSRI_FIRST_CALLER_ARRAY; i < checker->count; i++, index++) {
        const tsr_named_tensor *array = &p->arrays[index];
        moves[i] = (tsr_move){array->layout, array->layout, array->dtype, .name = array->name};
        if (used[index])
            *(index < first_target ? &strides[i].source : &strides[i].target) = array->strides;
    }
    TSRI_TRY(tsr_plan_create(checker->count, moves, NULL, &checker->plan));
    tsri_tensors *tensors = &checker->tensors;
    TSRI_TRY(tsri_tensors_init(tensors, checker->plan, p->rank, strides));
    size_t kept = 0;
    for (size_t i = 0; i < tensors->buffer_count; i++) {
        size_t move = tensors->by_address[i] / 2;
        size_t index = TSRI_FIRST_CALLER_ARRAY + move;
        tsri_store side = index < first_target ? TSRI_SOURCE : TSRI_TARGET;
        if (used[index] && tensors->by_address[i] == tsri_tensor_index(move, side))
            tensors->by_address[kept++] = tensors->by_address[i];
    }
    tensors->buffer_count = kept;
    return TSR_OK;
}

tsr_status tsri_checker_init(tsri_checker *checker, const tsri_program *program,
                             size_t first_target, size_t end)
{
    checker->count = end - TSRI_FIRST_CALLER_ARRAY;
    checker->buffers = tsri_calloc(checker->count, sizeof *checker->buffers);
    bool *used = tsri_calloc(program->array_count, sizeof *used);
    tsr_move *moves = tsri_calloc(checker->count, sizeof *moves);
    tsr_strides *strides = tsri_calloc(checker->count, sizeof *strides);
    tsr_status status = TSR_ERR_NOMEM;
    if (checker->buffers && used && moves && strides) {
        mark_used(program, used);
        status = describe(checker, program, first_target, used, moves, strides);
    }
    free(used);
    free(moves);
    free(strides);
    return status;
}

void tsri_checker_finish(tsri_checker *checker)
{
    tsri_tensors_finish(&checker->tensors);
    tsr_plan_destroy(checker->plan);
    free(checker->buffers);
}

tsr_status tsri_checker_check(tsri_checker *checker, const tsri_program *program,
                              const tsri_device *device)
{
    for (size_t i = 0; i < checker->count; i++) {
        void *data = program->arrays[TSRI_FIRST_CALLER_ARRAY + i].data;
        checker->buffers[i] = (tsr_buffers){data, data};
    }
    if (tsri_tensors_are_bound(&checker->tensors, checker->buffers))
        return TSR_OK;
    return tsri_tensors_bind(&checker->tensors, device, checker->buffers);
}
