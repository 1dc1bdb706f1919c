/* The cases that a verb works on: those of a file, or one described by flags. */
#ifndef CLI_CASES_H
#define CLI_CASES_H

#include <tessera/cases.h>

#include "common/flags.h"
#include "ranks/team.h"

typedef struct side_flags {
    const char *placements;
    const char *mesh;
    const char *ranks;
    const char *order;
    const char *split;
    const char *dtype;
} side_flags;

typedef struct case_source {
    const char *path; /* "-" for standard input. */
    const char *shape;
    side_flags from;
    side_flags to;
} case_source;

/* Both fill a case_source. */
extern const flag layout_case_flags[];
extern const flag move_case_flags[];

typedef struct planning {
    size_t scratch;
    int32_t ranks_per_node;
    bool batch;
    bool reproducible;
    bool native_reductions;
    bool partial_on_zero;
} planning;

extern const flag planning_flags[];

/* Refuses flags that exclude each other. */
tsr_status planning_check(const planning *chosen);

typedef struct case_list {
    size_t count;
    tsr_case_file *file;
    /* Without a file: */
    tsr_case single;
    tsr_layout *layouts[2];
    char error[TEAM_MESSAGE_BYTES];
} case_list;

/* Reads the flags, if they describe the case: a move if `needs_target` or if they have one, or else
 * a layout. A failure is a misuse of the command line. */
tsr_status cases_from_flags(const case_source *source, bool needs_target, case_list *out);

/* Reads the file, if there is one, or prints why not. Returns an exit status. With a `world` it is
 * collective, and rank 0 reads for all. */
int cases_from_file(const char *verb, const case_source *source, team *world, case_list *out);

void cases_close(case_list *cases);

const tsr_case *cases_at(const case_list *cases, size_t index);

/* Fails with the reason why a case is not a move. */
tsr_status case_require_move(const tsr_case *c);

/* Plans a case alone. `out` is NULL on failure. */
tsr_status case_plan(const tsr_case *c, const tsr_plan_opts *opts, tsr_plan **out);

/* A stored plan is a batch, and its options hold where flags do not replace them. */
tsr_plan_opts cases_plan_opts(const case_list *cases, planning *chosen);

#endif
