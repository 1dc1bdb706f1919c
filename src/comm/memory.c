/* Buffers and scratch, on whichever device. */
#include "base/memory.h"
#include "base/integer.h"
#include "comm/context.h"

enum {
    SCRATCH_ALIGNMENT = 16
};

tsr_status tsri_context_device(const tsr_context *context, tsr_memory memory,
                               const tsri_device **out)
{
    if ((unsigned)memory >= TSRI_COUNT(context->devices))
        return tsri_fail(TSR_ERR_INVALID, "memory kind %d is neither host nor CUDA", (int)memory);
    if (!context->devices[memory].add)
        return tsri_fail(TSR_ERR_UNSUPPORTED, "CUDA is not enabled on this context");
    *out = &context->devices[memory];
    return TSR_OK;
}

tsr_status tsr_buffer_alloc(tsr_context *context, tsr_memory memory, size_t bytes, void **out)
{
    const tsri_device *device;
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(context);
    TSRI_TRY(tsri_context_device(context, memory, &device));
    return bytes ? device->allocate(device->self, memory, bytes, out) : TSR_OK;
}

tsr_status tsr_buffer_free(tsr_context *context, tsr_memory memory, void *buffer)
{
    const tsri_device *device;
    if (!buffer)
        return TSR_OK;
    TSRI_REQUIRE(context);
    TSRI_TRY(tsri_context_device(context, memory, &device));
    return device->release(device->self, memory, buffer);
}

tsr_status tsri_scratch_alloc(const tsr_context *context, const tsri_device *device,
                              tsr_memory memory, size_t bytes, void **out)
{
    *out = NULL;
    if (!bytes)
        return TSR_OK;
    if (!context->opts.allocate)
        return device->allocate(device->self, memory, bytes, out);
    *out = context->opts.allocate(context->opts.allocator_user, memory, bytes);
    if (!*out)
        return tsri_fail(TSR_ERR_NOMEM, "the allocator refused %zu bytes of scratch", bytes);
    if ((uintptr_t)*out % SCRATCH_ALIGNMENT == 0)
        return TSR_OK;
    void *askew = *out;
    *out = NULL;
    context->opts.release(context->opts.allocator_user, memory, askew);
    return tsri_fail(TSR_ERR_INVALID, "the allocator's scratch at %p is not aligned to %d bytes",
                     askew, SCRATCH_ALIGNMENT);
}

void tsri_scratch_free(const tsr_context *context, const tsri_device *device, tsr_memory memory,
                       void *scratch)
{
    if (scratch && context->opts.release)
        context->opts.release(context->opts.allocator_user, memory, scratch);
    else if (scratch)
        (void)device->release(device->self, memory, scratch);
}
