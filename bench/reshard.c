/* Times the moves of speed.jsonl against Open MPI and the one-pass reference.
 *
 *     mpirun -np 2 bench_reshard [PREFIX...]
 *
 * A prefix selects cases by name: 32- (4 KiB), 512- (1 MiB), 4096- (64 MiB), 512-P-R. */
#include <stdio.h>
#include <string.h>

#include <tessera/cases.h>

#include "pair.h"

static bool is_selected(const tsr_case *c, int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strncmp(c->name, argv[i], strlen(argv[i])) == 0)
            return true;
    return argc == 1;
}

static void end_size(pair *p, pair_table *table)
{
    if (p->n > 0)
        pair_close(p);
    if (table->rows > 0)
        pair_print_means(table);
}

int main(int argc, char **argv)
{
    tsr_context *context = pair_start(&argc, &argv);
    tsr_case_file *file;
    pair_require(tsr_case_file_load(SPEED_CASES, &file));
    pair p = {0};
    pair_table table = {0};
    for (size_t i = 0; i < tsr_case_file_count(file); i++) {
        const tsr_case *c = tsr_case_file_at(file, i);
        if (!is_selected(c, argc, argv))
            continue;
        if (!c->move.from || tsr_layout_ndim(c->move.from) != 2)
            pair_require(tsr_fail(TSR_ERR_INVALID, "%s", c->error ? c->error : "not a matrix"));
        const int n = (int)tsr_layout_shape(c->move.from)[0];
        if (n != p.n) {
            end_size(&p, &table);
            pair_open(context, n, 1, &p);
        }
        double us[PAIR_VARIANTS];
        pair_measure(&p, &c->move, us);
        if (p.rank == 0)
            pair_print_row(&table, c->name, us);
    }
    if (p.n == 0)
        pair_require(tsr_fail(TSR_ERR_INVALID, "no case's name starts with \"%s\"", argv[1]));
    end_size(&p, &table);
    tsr_case_file_destroy(file);
    pair_finish(context);
    return 0;
}
