#include "launch.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef EXAMPLE_HAVE_MPI
#include <tessera/mpi.h>

static int launch_mpi(tsr_rank_main rank_main, void *user)
{
    MPI_Init(NULL, NULL);
    tsr_context *context = NULL;
    if (tsr_context_create_mpi(MPI_COMM_WORLD, NULL, &context) != TSR_OK ||
        rank_main(context, user) != TSR_OK) {
        fprintf(stderr, "error: %s\n", tsr_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    tsr_context_destroy(context);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
#endif

int launch(int threads, tsr_rank_main rank_main, void *user)
{
#ifdef EXAMPLE_HAVE_MPI
    if (getenv("PMIX_RANK") || getenv("PMI_RANK"))
        return launch_mpi(rank_main, user);
#endif
    if (tsr_launch_threads(threads, NULL, rank_main, user) == TSR_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "error: %s\n", tsr_last_error());
    return EXIT_FAILURE;
}
