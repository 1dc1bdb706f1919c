/* The scenarios of overlap with ranks as processes, at the MPI thread level that is named. */
#include <stdio.h>

#include <tessera/mpi.h>

#include "overlap/ranks.h"
#include "overlap/scenarios.h"

static void run_scenarios(tsr_context_opts opts)
{
    for (const overlap_scenario *s = overlap_scenarios; s->name; s++) {
        if (s->needs_thread && !opts.progress_thread)
            continue;
        tsr_context *context;
        require_ok(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context));
        if (tsr_context_rank(context) == 0)
            (void)printf("%s\n", s->name);
        s->run(context);
        require_ok(tsr_context_barrier(context));
        tsr_context_destroy(context);
    }
}

/* Only rank 1 asks for the thread, and the others hear why it has no context. */
static void require_refusal(void)
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60, .progress_thread = rank == 1};
    tsr_context *context;
    require_refused(tsr_context_create_mpi(MPI_COMM_WORLD, &opts, &context),
                    rank == 1 ? TSR_ERR_INVALID : TSR_ERR_PEER, "refuses a progress thread");
    require(strstr(tsr_last_error(), "MPI_THREAD_FUNNELED") && !context);
}

int main(int argc, char **argv)
{
    require(argc == 2);
    int level = strcmp(argv[1], "funneled") == 0     ? MPI_THREAD_FUNNELED
                : strcmp(argv[1], "serialized") == 0 ? MPI_THREAD_SERIALIZED
                                                     : MPI_THREAD_MULTIPLE;
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    require(provided == level);
    if (level == MPI_THREAD_FUNNELED)
        require_refusal();
    tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60,
                             .progress_thread = level != MPI_THREAD_FUNNELED};
    run_scenarios(opts); /* Shared memory. */
    opts.ranks_per_node = 2;
    run_scenarios(opts);
    opts.no_peer_memory = true;
    run_scenarios(opts);
    MPI_Finalize();
    return 0;
}
