/* Buffers, on whichever device. */
#include "base/integer.h"
#include "comm/lock.h"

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
    TSRI_LOCK(context);
    TSRI_TRY(tsri_fork_check(context));
    TSRI_TRY(tsri_context_device(context, memory, &device));
    return bytes ? device->allocate(device->self, memory, bytes, out) : TSR_OK;
}

tsr_status tsr_buffer_free(tsr_context *context, tsr_memory memory, void *buffer)
{
    const tsri_device *device;
    if (!buffer)
        return TSR_OK;
    TSRI_REQUIRE(context);
    TSRI_LOCK(context);
    TSRI_TRY(tsri_context_device(context, memory, &device));
    return context->fork_guard.inherited ? TSR_OK : device->release(device->self, memory, buffer);
}
