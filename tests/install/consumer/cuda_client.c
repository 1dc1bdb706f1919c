/* Calls into libtessera_cuda, which says whether this machine has a GPU. */
#include <stdio.h>

#include <tessera/cuda.h>

static tsr_status enable(tsr_context *context, void *user)
{
    (void)user;
    return tsr_context_enable_cuda(context, NULL);
}

int main(void)
{
    const tsr_status status = tsr_launch_threads(1, NULL, enable, NULL);
    puts(status == TSR_OK ? "CUDA is ready" : tsr_last_error());
    return status != TSR_OK && status != TSR_ERR_UNSUPPORTED;
}
