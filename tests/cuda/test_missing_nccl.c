/* Ranks agree on a transport when one of them finds no NCCL, as can happen to the wheel. */
#include "support/test.h"

#include <string.h>

#include <tessera/cuda.h>

#include "base/status.h"
#include "support/thread_transport.h"

static _Thread_local bool lacks_nccl;

tsr_status __real_tsri_nccl_find(int *version);
tsr_status __wrap_tsri_nccl_find(int *version);

tsr_status __wrap_tsri_nccl_find(int *version)
{
    return lacks_nccl ? tsri_fail(TSR_ERR_UNSUPPORTED, "it is not here")
                      : __real_tsri_nccl_find(version);
}

static tsr_status enable(tsr_context *context, tsr_cuda_transport transport)
{
    const tsr_cuda_opts opts = {sizeof opts, .transport = transport, .choose_device = true};
    lacks_nccl = tsr_context_rank(context) == 1;
    return tsr_context_enable_cuda(context, &opts);
}

static tsr_status fall_back(tsr_context *context, void *user)
{
    (void)user;
    tsr_path path = {.struct_size = sizeof path};
    TSRI_TRY(enable(context, TSR_CUDA_AUTO));
    TSRI_TRY(tsr_context_path(context, TSR_MEMORY_CUDA, !tsr_context_rank(context), &path));
    const char *reason = lacks_nccl ? "it is not here" : "rank 1 has no NCCL 2.27 or later";
    if (strcmp(path.name, "staged") != 0 || !path.fallback || strcmp(path.reason, reason) != 0)
        return tsri_fail(TSR_ERR_MISMATCH, "the path is %s: %s", path.name, path.reason);
    return TSR_OK;
}

static tsr_status insist(tsr_context *context, void *user)
{
    (void)user;
    tsr_status status = enable(context, TSR_CUDA_NCCL);
    if (status == TSR_OK || !strstr(tsr_last_error(), "it is not here"))
        return tsri_fail(TSR_ERR_MISMATCH, "rank %d was not told", tsr_context_rank(context));
    return tsr_context_status(context);
}

static const tsr_context_opts opts = {sizeof opts, .timeout_seconds = 20, .no_peer_memory = true};

static void all_ranks_stage(void **state)
{
    (void)state;
    assert_ok(launch_on_transport(3, &opts, fall_back, NULL));
}

static void all_ranks_are_refused_if_they_ask_for_nccl(void **state)
{
    (void)state;
    assert_ok(launch_on_transport(3, &opts, insist, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_ranks_stage),
        cmocka_unit_test(all_ranks_are_refused_if_they_ask_for_nccl),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
