#include <tessera/mpi.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    tsr_status status;
#include "embedding_1.inc"
    bool works = status == TSR_OK && tsr_context_size(context) == 2 &&
                 tsr_context_barrier(context) == TSR_OK;
    tsr_context_destroy(context);
    MPI_Finalize();
    return !works;
}
