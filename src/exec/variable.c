/* The builder gives a variable stage its fullest phase, which is what a run surveys. Filling takes
 * that phase apart, and links its channels and parts anew. */
#include "exec/variable.h"

#include "exec/state.h"

struct tsri_variable_phase {
    tsri_variable_spec spec;
    int own;                    /* This rank's index. */
    tsri_channel **channels[2]; /* Inbound, then outbound; by index. */
    tsri_part **parts;          /* Each has two buffers of its own. */

    /* The filling in hand. */
    tsri_phase *phase;
    tsri_channel **tails[2];
    size_t parts_used;
    tsri_buffer *buffers;
};

static tsri_part *new_part(tsri_builder *builder)
{
    /* No run's scratch reaches this offset, so only filling sets the address. */
    const tsri_buffer buffer = {
        .view.stride = {1}, .argument = TSRI_IN_SCRATCH, .offset = UINT64_MAX};
    tsri_part model = {.count = 1,
                       .repeat = 1,
                       .box_count = 1,
                       .ndim = 1,
                       .from_dtype = TSR_U8,
                       .wire_dtype = TSR_U8,
                       .result_dtype = TSR_U8,
                       .to_dtype = TSR_U8,
                       .expected_in_place = true};
    model.from_buffer = tsri_builder_add_buffer(builder, &buffer);
    model.to_buffer = tsri_builder_add_buffer(builder, &buffer);
    return tsri_builder_new_row(builder, &model);
}

static void add_fullest_phase(tsri_builder *builder, tsri_variable_phase *v)
{
    tsri_builder_begin_phase(builder, 0, false);
    for (int index = 0; index < v->spec.rank_count; index++) {
        int rank = v->spec.ranks[index];
        v->own = rank == builder->rank ? index : v->own;
        for (size_t i = 0; i < v->spec.width; i++) {
            tsri_builder_receive(builder, v->parts[v->parts_used++] = new_part(builder), 1, &rank);
            if (rank != builder->rank)
                tsri_builder_send(builder, v->parts[v->parts_used++] = new_part(builder), rank);
        }
        for (int outbound = 0; outbound < 2; outbound++)
            v->channels[outbound][index] = builder->by_peer[outbound][rank];
    }
    tsri_builder_end_phase(builder);
}

void tsri_builder_add_variable_stage(tsri_builder *builder, const tsri_stage *model,
                                     const tsri_variable_spec *spec)
{
    size_t ends = 2 * (size_t)spec->rank_count;
    tsri_stage *stage = tsri_builder_begin_stage(builder, model);
    tsri_variable_phase *v = tsri_builder_alloc(builder, sizeof *v);
    tsri_channel **channels = tsri_builder_alloc(builder, ends * sizeof(tsri_channel *));
    tsri_part **parts = tsri_builder_alloc(builder, ends * spec->width * sizeof(tsri_part *));
    if (!stage || !v || !channels || !parts)
        return;
    *v = (tsri_variable_phase){
        .spec = *spec, .channels = {channels, channels + spec->rank_count}, .parts = parts};
    add_fullest_phase(builder, v);
    v->phase = stage->phases;
    stage->variable = v;
}

size_t tsri_variable_staging(const tsri_run *run, const tsri_variable_phase *phase)
{
    const tsri_net *net = run->device->net;
    if (!run->uses_net)
        return 0;
    size_t each = TSRI_CHUNKS_IN_FLIGHT * (size_t)run->config.chunk_bytes;
    /* A net that reaches the buffers stages only small parts that share their channel. */
    if (net->memory == run->device->memory)
        each = phase->spec.width > 1 ? TSRI_MIN(each, phase->spec.width * net->large_bytes) : 0;
    size_t bytes = 0;
    for (int index = 0; index < phase->spec.rank_count; index++)
        if (index != phase->own && !tsri_run_peer(run, phase->phase, phase->spec.ranks[index]))
            bytes += 2 * each;
    return bytes;
}

static void add(tsri_variable_phase *v, bool outbound, int index, const char *from, char *to,
                uint64_t bytes)
{
    if (!bytes)
        return;
    tsri_channel *channel = v->channels[outbound][index];
    tsri_part *part = v->parts[v->parts_used++];
    part->next = NULL;
    part->count = *(int64_t *)part->boxes = (int64_t)bytes;
    v->buffers[part->from_buffer].view.data = (char *)from;
    v->buffers[part->to_buffer].view.data = to;
    if (!channel->first) {
        *v->tails[outbound] = channel;
        v->tails[outbound] = &channel->next;
    }
    tsri_channel_append(channel, part);
}

void tsri_variable_send(tsri_variable_phase *phase, int index, const char *from, uint64_t bytes)
{
    add(phase, true, index, from, NULL, bytes);
}

void tsri_variable_receive(tsri_variable_phase *phase, int index, char *to, uint64_t bytes)
{
    add(phase, false, index, NULL, to, bytes);
}

void tsri_variable_copy(tsri_variable_phase *phase, const char *from, char *to, uint64_t bytes)
{
    add(phase, false, phase->own, from, to, bytes);
}

static void clear(tsri_variable_phase *v)
{
    v->tails[0] = &v->phase->inbound;
    v->tails[1] = &v->phase->outbound;
    v->parts_used = 0;
    for (int outbound = 0; outbound < 2; outbound++) {
        for (tsri_channel *c = *v->tails[outbound], *next; c; c = next) {
            next = c->next;
            c->next = NULL;
            c->first = c->last = NULL;
            c->bytes = c->staged_bytes = c->expected_staged_bytes = 0;
            c->signature = 0;
        }
        *v->tails[outbound] = NULL;
    }
}

static void measure_staging(const tsri_run *run, const tsri_phase *phase)
{
    for (int outbound = 0; outbound < 2; outbound++)
        for (tsri_channel *c = outbound ? phase->outbound : phase->inbound; c; c = c->next)
            if (c->peers[0] != run->context->rank && !tsri_run_peer(run, phase, c->peers[0]))
                tsri_channel_measure_staging(run->device, c, run->buffers, outbound);
}

tsr_status tsri_variable_next(tsri_run *run)
{
    tsri_variable_phase *v = run->stage->variable;
    tsri_refill refill;
    run->phase = NULL;
    v->buffers = run->schedule.buffers + run->stage->first_buffer;
    do {
        clear(v);
        refill = (tsri_refill){.phase = v, .scratch = run->scratch};
        TSRI_TRY(v->spec.callback(v->spec.user, &refill));
    } while (refill.result == TSRI_RUN_PHASE && !v->parts_used);

    bool runs = refill.result == TSRI_RUN_PHASE;
    run->streaming =
        (runs ? refill.written_bytes : run->schedule.written_bytes) >= TSRI_STREAMING_BYTES;
    while (refill.result == TSRI_END_RUN && run->stage->next)
        run->stage = run->stage->next;
    if (!runs)
        return TSR_OK;
    v->phase->serial = refill.serial;
    if (run->uses_net)
        measure_staging(run, v->phase);
    run->phase = v->phase;
    return TSR_OK;
}
