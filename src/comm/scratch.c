#include "comm/scratch.h"

#include <stdio.h>

#include "base/integer.h"
#include "base/memory.h"
#include "comm/context.h"

/* Pinned memory comes from the CUDA device. */
static const tsri_device *device_of(const tsr_context *context, tsr_memory memory)
{
    return &context->devices[memory == TSR_MEMORY_HOST ? TSR_MEMORY_HOST : TSR_MEMORY_CUDA];
}

static tsr_status allocate(const tsr_context *context, tsr_memory memory, size_t bytes, char **out)
{
    const tsr_context_opts *opts = &context->opts;
    const tsri_device *device = device_of(context, memory);
    if (!opts->allocate)
        return device->allocate(device->self, memory, bytes, (void **)out);
    *out = opts->allocate(opts->allocator_user, memory, bytes);
    if (!*out)
        return tsri_fail(TSR_ERR_NOMEM, "the allocator refused %zu bytes of scratch", bytes);
    if ((uintptr_t)*out % TSRI_SCRATCH_ALIGNMENT == 0)
        return TSR_OK;
    opts->release(opts->allocator_user, memory, *out);
    return tsri_fail(TSR_ERR_INVALID, "the allocator's scratch at %p is not aligned to %d bytes",
                     (void *)*out, TSRI_SCRATCH_ALIGNMENT);
}

/* The block starts with no references. */
static tsr_status new_block(const tsr_context *context, tsr_memory memory, size_t bytes,
                            tsri_scratch_block **out)
{
    tsri_scratch_block *block = tsri_calloc(1, sizeof *block);
    if (!block)
        return TSR_ERR_NOMEM;
    *block = (tsri_scratch_block){.bytes = bytes, .memory = memory};
    tsr_status status = allocate(context, memory, bytes, &block->data);
    if (status == TSR_OK)
        *out = block;
    else
        free(block);
    return status;
}

static void unreference(tsr_context *context, tsri_scratch_block *block)
{
    if (--block->references)
        return;
    const tsri_device *device = device_of(context, block->memory);
    if (block->pool && block->pool->shared[block->memory] == block)
        block->pool->shared[block->memory] = NULL;
    /* Claims that have moved off a shared block may still have runs on a stream. */
    if (device->streams && block->bytes >= TSRI_LEAST_SHARED_SCRATCH)
        device->streams->synchronize(device->self);
    if (!block->lost && context->opts.release)
        context->opts.release(context->opts.allocator_user, block->memory, block->data);
    else if (!block->lost)
        (void)device->release(device->self, block->memory, block->data);
    free(block);
}

static void move_claim(tsr_context *context, tsri_claim *claim, tsri_scratch_block *block)
{
    tsri_scratch_block *old = claim->block;
    block->references++;
    claim->block = block;
    if (old)
        unreference(context, old);
}

/* Replaces the shared block. The new one is long enough for every sharer. The caller gives it a
 * claim, or knows that a sharer is idle. */
static tsr_status resize_shared(tsr_context *context, tsri_scratch_pool *pool, tsr_memory memory,
                                size_t bytes)
{
    TSRI_TRY(new_block(context, memory, bytes, &pool->shared[memory]));
    pool->shared[memory]->pool = pool;
    for (tsri_claim *claim = pool->sharers[memory]; claim; claim = claim->next)
        if (!claim->in_use)
            move_claim(context, claim, pool->shared[memory]);
    return TSR_OK;
}

static size_t largest_sharer(const tsri_scratch_pool *pool, tsr_memory memory)
{
    size_t bytes = 0;
    for (const tsri_claim *claim = pool->sharers[memory]; claim; claim = claim->next)
        bytes = TSRI_MAX(bytes, claim->bytes);
    return bytes;
}

size_t tsri_scratch_shortfall(const tsri_scratch_pool *pool, tsr_memory memory, size_t bytes)
{
    if (!pool || bytes < TSRI_LEAST_SHARED_SCRATCH)
        return bytes;
    const tsri_scratch_block *shared = pool->shared[memory];
    if (shared && bytes <= shared->bytes)
        return 0;
    return TSRI_MAX(bytes, largest_sharer(pool, memory));
}

tsr_status tsri_scratch_claim(tsr_context *context, tsri_scratch_pool *pool, tsr_memory memory,
                              size_t bytes, tsri_claim *claim)
{
    size_t shortfall = tsri_scratch_shortfall(pool, memory, bytes);
    tsri_scratch_block *block = NULL;
    if (!bytes)
        return TSR_OK;
    if (!pool || bytes < TSRI_LEAST_SHARED_SCRATCH) {
        TSRI_TRY(new_block(context, memory, bytes, &block));
    } else {
        if (shortfall)
            TSRI_TRY(resize_shared(context, pool, memory, shortfall));
        block = pool->shared[memory];
        claim->link = &pool->sharers[memory];
        claim->next = *claim->link;
        if (claim->next)
            claim->next->link = &claim->next;
        *claim->link = claim;
    }
    claim->bytes = bytes;
    move_claim(context, claim, block);
    return TSR_OK;
}

void tsri_scratch_freeze(tsri_claim *claim)
{
    if (!claim->link)
        return;
    *claim->link = claim->next;
    if (claim->next)
        claim->next->link = claim->link;
    claim->link = NULL;
}

void tsri_scratch_drop(tsr_context *context, tsri_claim *claim)
{
    tsri_scratch_freeze(claim);
    if (claim->block)
        unreference(context, claim->block);
    *claim = (tsri_claim){0};
}

void tsri_scratch_drop_buffer(tsr_context *context, tsri_claim *claim)
{
    if (claim->block)
        claim->block->lost |= context->heap.abandoned;
    tsri_scratch_drop(context, claim);
}

void tsri_scratch_end_use(tsr_context *context, tsri_claim *claim)
{
    claim->in_use = false;
    tsri_scratch_block *shared =
        claim->link ? claim->block->pool->shared[claim->block->memory] : NULL;
    if (shared && shared != claim->block)
        move_claim(context, claim, shared);
}

void tsri_scratch_keep(tsr_context *context, const tsri_claim *claim)
{
    tsri_scratch_block *block = claim->block;
    if (!block || block->kept)
        return;
    block->kept = true;
    block->references++;
    block->next_kept = context->scratch.kept;
    context->scratch.kept = block;
}

/* Whether only idle sharers hold the block, so that replacing it frees it. */
static bool is_replaceable(const tsri_scratch_pool *pool, const tsri_scratch_block *block)
{
    size_t idle = 0;
    for (const tsri_claim *claim = pool->sharers[block->memory]; claim; claim = claim->next)
        idle += claim->block == block && !claim->in_use;
    return idle == block->references;
}

static void trim_pool(tsr_context *context, tsri_scratch_pool *pool, size_t slack)
{
    for (tsr_memory memory = TSR_MEMORY_HOST; memory <= TSR_MEMORY_PINNED; memory++) {
        const tsri_scratch_block *block = pool->shared[memory];
        size_t needed = largest_sharer(pool, memory);
        if (!block || context->status != TSR_OK || block->bytes / slack <= needed ||
            !is_replaceable(pool, block))
            continue;
        /* Without memory for the shorter block, the longer one stays and nothing has failed. */
        char message[TSRI_MESSAGE_BYTES];
        (void)snprintf(message, sizeof message, "%s", tsr_last_error());
        if (resize_shared(context, pool, memory, needed) != TSR_OK)
            (void)tsr_fail(TSR_OK, "%s", message);
    }
}

void tsri_scratch_trim(tsr_context *context, size_t slack)
{
    trim_pool(context, &context->scratch, slack);
    for (const tsri_group *group = context->groups; group; group = group->next)
        if (group->lane)
            trim_pool(context, &group->lane->scratch, slack);
}

void tsri_scratch_finish(tsr_context *context)
{
    while (context->scratch.kept) {
        tsri_scratch_block *block = context->scratch.kept;
        context->scratch.kept = block->next_kept;
        unreference(context, block);
    }
}
