#include "ranks/storage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static tsr_status allocate_user(tsr_context *context, buffer *out)
{
    out->data = out->host = malloc(out->bytes);
    if (!out->data)
        return tsr_fail(TSR_ERR_NOMEM, "rank %d cannot allocate %zu bytes",
                        tsr_context_rank(context), out->bytes);
    return TSR_OK;
}

static void release_user(tsr_context *context, buffer *owned)
{
    (void)context;
    free(owned->data);
}

static tsr_status allocate_shared(tsr_context *context, buffer *out)
{
    const tsr_status status = tsr_buffer_alloc(context, TSR_MEMORY_HOST, out->bytes, &out->data);
    out->host = out->data;
    return status;
}

static void release_shared(tsr_context *context, buffer *owned)
{
    tsr_buffer_free(context, TSR_MEMORY_HOST, owned->data);
}

static const storage *const storages[] = {
    &(const storage){"cpu", "user", TSR_MEMORY_HOST, allocate_user, release_user, NULL, NULL, NULL},
    &(const storage){"cpu", "shared", TSR_MEMORY_HOST, allocate_shared, release_shared, NULL, NULL,
                     NULL},
#ifdef CLI_HAVE_CUDA
    &cuda_user_storage,
    &cuda_shared_storage,
#endif
};

tsr_status storage_find(const char *device, const char *buffers, const storage **out)
{
    for (size_t i = 0; i < sizeof storages / sizeof *storages; i++) {
        *out = storages[i];
        if (!strcmp(device, storages[i]->device) && !strcmp(buffers, storages[i]->buffers))
            return TSR_OK;
    }
    if (strcmp(buffers, "user") != 0 && strcmp(buffers, "shared") != 0)
        return tsr_fail(TSR_ERR_INVALID, "--buffers is user or shared, not \"%s\"", buffers);
    if (!strcmp(device, "cuda"))
        return tsr_fail(TSR_ERR_UNSUPPORTED, "--device cuda: this program was built without CUDA");
    return tsr_fail(TSR_ERR_INVALID, "--device is cpu or cuda, not \"%s\"", device);
}

double storage_host_bytes(void)
{
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    FILE *file = fopen("/sys/fs/cgroup/memory.max", "r");
    if (!file)
        return bytes;
    char line[32];
    const double limit = fgets(line, sizeof line, file) ? strtod(line, NULL) : 0;
    fclose(file);
    return limit > 0 && limit < bytes ? limit : bytes;
}
