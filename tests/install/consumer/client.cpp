/* Sums the ranks' numbers over MPI, from a project that has no C compiler. */
#include <iostream>

#include <tessera/mpi.h>
#include <tessera/tessera.h>

int main()
{
    MPI_Init(nullptr, nullptr);
    tsr_context *context = nullptr;
    tsr_group *everyone = nullptr;
    if (tsr_context_create_mpi(MPI_COMM_WORLD, nullptr, &context) != TSR_OK ||
        tsr_context_group(context, nullptr, TSR_ALL_AXES, &everyone) != TSR_OK)
        MPI_Abort(MPI_COMM_WORLD, 1);

    const int32_t own = tsr_context_rank(context) + 1;
    int32_t sum = 0;
    if (tsr_all_reduce(everyone, &own, &sum, 1, TSR_I32, TSR_SUM, nullptr) != TSR_OK)
        MPI_Abort(MPI_COMM_WORLD, 1);
    std::cout << "the sum is " << sum << std::endl;

    tsr_context_destroy(context);
    MPI_Finalize();
}
