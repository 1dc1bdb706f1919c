/* NCCL, in a build that links it. loaded/load.c is the other way to reach it. */
#include <dlfcn.h>

#include "comm/cuda/gpu.h"

tsr_status tsri_nccl_load(void)
{
    return TSR_OK;
}

void *tsri_nccl_symbol(const char *name)
{
    return dlsym(RTLD_DEFAULT, name);
}
