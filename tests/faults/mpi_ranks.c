/* The ranks that test_faults starts under mpirun. Usage: mpi_ranks DIRECTORY peers|wire FAULT... */
#include <string.h>

#include <tessera/mpi.h>

#include "faults/faults.h"
#include "support/directory.h"

static tsr_status make_context(const tsr_context_opts *opts, void *user, tsr_context **out)
{
    (void)user;
    return tsr_context_create_mpi(MPI_COMM_WORLD, opts, out);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 3; i < argc; i++) {
        const fault *f = faults;
        while (strcmp(f->name, argv[i]) != 0)
            f++;
        test_path directory = test_join(argv[1], f->name);
        tsr_context_opts opts =
            fault_options(f, strcmp(argv[2], "peers") == 0 ? PEER_MEMORY : NOTICES, directory.text);
        fault_play(f, &opts, rank, make_context, NULL);
        if (f->kills) /* Finalising would wait for the dead. */
            _Exit(0);
    }
    MPI_Finalize();
    return 0;
}
