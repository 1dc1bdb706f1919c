/* A batch of calls made ready to run: algorithms list steps, which are lowered to actions on
 * bytes, which are gathered into the phases and lanes of an executor. */
#ifndef TSRI_COLLECTIVE_PROGRAM_H
#define TSRI_COLLECTIVE_PROGRAM_H

#include "collective/recipe.h"
#include "reshard/run/executor.h"

enum {
    TSRI_NO_BUFFER = -1,
    TSRI_DESCRIPTION_BYTES = 128
};

typedef struct tsri_operand {
    int64_t buffer; /* An index into the calls' buffers, or TSRI_NO_BUFFER for a peer. */
    int64_t at;     /* In bytes; or the peer's rank in the context. */
} tsri_operand;

typedef struct tsri_action {
    uint64_t when; /* The same at both ends. Actions with the same make a phase. */
    size_t order;
    tsri_operand to;
    const tsri_operand *terms;
    int term_count;
    int64_t count;
    tsr_dtype from_dtype;
    tsr_dtype to_dtype; /* Differs only in a local copy. */
    tsr_op op;
    bool reduces;
    bool in_reduction; /* Its collective reduces, which both ends know. */
    bool packets;
} tsri_action;

typedef struct tsri_actions {
    tsri_action *items;
    size_t count;
    size_t capacity;
    tsri_arena arena;
} tsri_actions;

/* Where one of the executor's views points. */
typedef struct tsri_binding {
    tsri_view *view;
    tsri_operand operand;
} tsri_binding;

typedef struct tsri_program {
    struct tsri_program *next;
    tsri_shape shape;
    uint64_t key;                /* A hash of the shape. */
    uint64_t signature;          /* Of what all ranks pass alike. */
    uint64_t choices;            /* A hash of the recipes. */
    const tsri_recipe **recipes; /* By request; NULL for a transfer. */
    size_t native_count;         /* Requests that the executor leaves to the wire. */
    tsr_executor *executor;
    tsri_binding *bindings;
    size_t binding_count;
    size_t scratch_bytes; /* Without the executor's staging. */
    char description[TSRI_DESCRIPTION_BYTES];
} tsri_program;

/* Gives the program of the group's noted calls, which becomes the first in its cache. */
tsr_status tsri_program_get(tsr_group *group, tsri_program **out);
void tsri_programs_destroy(tsr_group *group, tsri_program *first);

/* Never 0. */
uint64_t tsri_shape_signature(const tsr_group *group, const tsri_shape *shape);

/* Lists the actions of the program's shape and recipes, and sets its scratch. */
tsr_status tsri_program_lower(const tsr_group *group, tsri_program *program, tsri_actions *actions);

/* Gives the program's executor its schedule, and sets the bindings. Reorders the actions. */
tsr_status tsri_program_schedule(tsri_program *program, tsri_actions *actions);

/* Enqueues the calls whose recipe is native, on a stream that the device has admitted. */
tsr_status tsri_native_launch(const tsr_group *group, const tsri_program *program, bool captured);

/* Collective: finds whether any rank has failed or differs. `program` is NULL if `status` is a
 * failure. Unless the exchange itself fails, the context stays usable. */
tsr_status tsri_program_agree(const tsr_group *group, const tsri_program *program,
                              tsr_status status);

#endif
