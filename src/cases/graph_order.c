#include "cases/graph_order.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/status.h"
#include "base/table.h"

enum {
    NAMES_SHOWN = 6 /* Of a cycle. */
};

typedef enum progress {
    UNSEEN = 0,
    WAITING, /* For its inputs. */
    ORDERED
} progress;

/* An operator in a depth-first search. The stack is linked through `user`, since a chain may be too
 * long for the thread's own. */
typedef struct visit {
    const tsr_graph_operator *op;
    progress progress;
    int next_input;
    struct visit *user;
    struct visit *awaited;
} visit;

static bool makes(const void *item, const void *name)
{
    return strcmp(((const visit *)item)->op->output, name) == 0;
}

static tsr_status refuse_cycle(const visit *first)
{
    char names[TSRI_MESSAGE_BYTES / 2] = "";
    size_t used = 0;
    int others = 0;
    for (const visit *v = first->awaited; v != first; v = v->awaited)
        if (others++ < NAMES_SHOWN)
            used += (size_t)snprintf(names + used, sizeof names - used, "%s\"%.50s\"",
                                     used ? ", " : ", through ", v->op->output);
    if (others > NAMES_SHOWN)
        (void)snprintf(names + used, sizeof names - used, " and %d more", others - NAMES_SHOWN);
    return tsri_fail(TSR_ERR_INVALID, "operator \"%.100s\": a cycle: it needs its own result%s",
                     first->op->output, names);
}

/* The operator that makes the next input that is not yet ordered; NULL if there is none. */
static visit *next_awaited(const tsri_table *makers, visit *v)
{
    while (v->next_input < TSR_MAX_INPUTS && v->op->inputs[v->next_input]) {
        const char *name = v->op->inputs[v->next_input++];
        visit *maker = tsri_table_find(makers, tsri_hash_text(0, name), makes, name);
        if (maker && maker->progress != ORDERED)
            return maker;
    }
    return NULL;
}

static tsr_status search(const tsri_table *makers, int count, visit *visits, int *order,
                         int *culprit)
{
    for (int i = 0; i < count; i++) {
        for (visit *v = &visits[i]; v && v->progress != ORDERED;) {
            v->progress = WAITING;
            visit *awaited = v->awaited = next_awaited(makers, v);
            if (!awaited) {
                v->progress = ORDERED;
                *order++ = (int)(v - visits);
                v = v->user;
            } else if (awaited->progress == UNSEEN) {
                awaited->user = v;
                v = awaited;
            } else {
                *culprit = (int)(awaited - visits);
                return refuse_cycle(awaited);
            }
        }
    }
    return TSR_OK;
}

tsr_status tsri_graph_order(int count, const tsr_graph_operator *operators, int *order,
                            int *culprit)
{
    tsri_table makers = {0};
    visit *visits = tsri_calloc((size_t)count, sizeof *visits);
    tsr_status status = visits ? tsri_table_reserve(&makers, (size_t)count) : TSR_ERR_NOMEM;
    for (int i = 0; i < count && status == TSR_OK; i++) {
        visits[i].op = &operators[i];
        tsri_table_insert(&makers, tsri_hash_text(0, operators[i].output), &visits[i]);
    }
    if (status == TSR_OK)
        status = search(&makers, count, visits, order, culprit);
    tsri_table_free(&makers, NULL);
    free(visits);
    return status;
}
