#include "common/gpu_work.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/print.h"

tsr_status gpu_work_of(const tsr_plan *plan, int rank, gpu_work *out)
{
    if (rank < 0)
        rank = tsr_mesh_rank(tsr_layout_mesh(tsr_plan_move(plan, 0)->to), 0);
    *out = (gpu_work){rank, TSR_GPU_WORK_INIT};
    return tsr_plan_gpu_work(plan, rank, &out->counts);
}

/* A pass reads and writes the rank's tensors once. */
static double passes(const tsr_gpu_work *counts)
{
    return counts->tensor_bytes ? (double)counts->kernel_bytes / 2 / (double)counts->tensor_bytes
                                : 0;
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

void gpu_work_print(const gpu_work *work)
{
    const tsr_gpu_work *c = &work->counts;
    const uint64_t calls = c->collectives + c->sends + c->receives;
    printf("  rank %d enqueues %" PRIu64 " NCCL call%s (%" PRIu64 " collective%s, %" PRIu64
           " send%s, %" PRIu64 " receive%s) in %" PRIu64 " group%s\n",
           work->rank, calls, plural(calls), c->collectives, plural(c->collectives), c->sends,
           plural(c->sends), c->receives, plural(c->receives), c->groups, plural(c->groups));
    printf("  and %" PRIu64 " kernel launch%s: %.2f passes over its memory, %s of scratch\n",
           c->kernels, c->kernels == 1 ? "" : "es", passes(c),
           format_bytes((double)c->scratch_bytes).text);
}

void gpu_work_print_json(const gpu_work *work)
{
    const tsr_gpu_work *c = &work->counts;
    line_open("cuda", '{');
    line_count("rank", (uint64_t)work->rank);
    line_count("nccl_calls", c->collectives + c->sends + c->receives);
    line_count("nccl_collectives", c->collectives);
    line_count("nccl_sends", c->sends);
    line_count("nccl_receives", c->receives);
    line_count("nccl_groups", c->groups);
    line_count("kernel_launches", c->kernels);
    line_value("memory_passes", number_json(passes(c)));
    line_count("scratch_bytes", c->scratch_bytes);
    line_close('}');
}
