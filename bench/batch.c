/* Times 1,000 tensors of 4 KiB as one batch, against a loop of MPI calls, for each of the small
 * moves of speed.jsonl. Every tensor is an allocation of its own.
 *
 *     mpirun -np 2 bench_batch */
#include <stdio.h>

#include <tessera/cases.h>

#include "pair.h"

enum {
    TENSORS = 1000,
    SIDE = 32
};

int main(int argc, char **argv)
{
    tsr_context *context = pair_start(&argc, &argv);
    tsr_case_file *file;
    pair_require(tsr_case_file_load(SPEED_CASES, &file));
    pair p;
    pair_table table = {0};
    pair_open(context, SIDE, TENSORS, &p);
    for (size_t i = 0; i < tsr_case_file_count(file); i++) {
        const tsr_case *c = tsr_case_file_at(file, i);
        if (!c->move.from || tsr_layout_shape(c->move.from)[0] != SIDE)
            continue;
        double us[PAIR_VARIANTS];
        pair_measure(&p, &c->move, us);
        if (p.rank == 0)
            pair_print_row(&table, c->name, us);
    }
    if (p.rank == 0)
        pair_print_means(&table);
    pair_close(&p);
    tsr_case_file_destroy(file);
    pair_finish(context);
    return 0;
}
