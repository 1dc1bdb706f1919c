#include "graph/elimination.h"

#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    MOST_WORK = 1 << 25,   /* Buckets are made smaller as this is used up. */
    SMALL_BUCKET = 1 << 10 /* The entries that a bucket may always have. */
};

typedef struct factor {
    const double *table;
    bool is_taken; /* It is in a bucket. */
    int count;
    int scope[];
} factor;

typedef struct link {
    struct link *next;
    factor *factor;
} link;

struct tsri_variable {
    link *factors;  /* Those that mention it; once it is eliminated, its bucket. */
    link *messages; /* Made from its bucket. */
    int round;      /* The last in which it got a message. */
    double sum;     /* In a visit: the lower bound with this variable set. */
    double step;    /* In a visit: what its value adds to the lower bound. */
};

/* The variables of a bucket, the one to eliminate first. */
typedef struct bucket {
    int count;
    int scope[TSRI_MAX_SCOPE + 1];
    double entries;
} bucket;

tsr_status tsri_elimination_open(int variable_count, tsri_elimination *out)
{
    *out = (tsri_elimination){.count = variable_count};
    size_t count = (size_t)variable_count;
    tsri_arena *arena = &out->memo.arena;
    out->sizes = tsri_arena_alloc(arena, count * sizeof *out->sizes);
    out->values = tsri_arena_alloc(arena, count * sizeof *out->values);
    out->order = tsri_arena_alloc(arena, count * sizeof *out->order);
    out->variables = tsri_arena_alloc(arena, count * sizeof *out->variables);
    if (!out->sizes || !out->values || !out->order || !out->variables)
        return TSR_ERR_NOMEM;
    for (size_t v = 0; v < count; v++) {
        out->sizes[v] = 1;
        out->values[v] = 0;
        out->variables[v] = (tsri_variable){0};
    }
    return TSR_OK;
}

void tsri_elimination_close(tsri_elimination *e)
{
    tsri_memo_free(&e->memo);
}

static tsr_status push(tsri_elimination *e, link **list, factor *f)
{
    link *added = tsri_arena_alloc(&e->memo.arena, sizeof *added);
    if (!added)
        return TSR_ERR_NOMEM;
    *added = (link){*list, f};
    *list = added;
    return TSR_OK;
}

static tsr_status add_factor(tsri_elimination *e, int count, const int *scope, const double *table,
                             factor **out)
{
    factor *f = *out = tsri_arena_alloc(&e->memo.arena, sizeof *f + (size_t)count * sizeof *scope);
    if (!f)
        return TSR_ERR_NOMEM;
    *f = (factor){.table = table, .count = count};
    for (int i = 0; i < count; i++) {
        f->scope[i] = scope[i];
        TSRI_TRY(push(e, &e->variables[scope[i]].factors, f));
    }
    if (count == 0)
        e->constant += table[0];
    return TSR_OK;
}

tsr_status tsri_elimination_add(tsri_elimination *e, int count, const int *scope,
                                const double *table)
{
    factor *added;
    return add_factor(e, count, scope, table, &added);
}

static int position_in(const bucket *b, int variable)
{
    int i = 0;
    while (i < b->count && b->scope[i] != variable)
        i++;
    return i;
}

/* Adds a factor's variables, unless the bucket would then pass the limit. The first always fits. */
static bool widen(const tsri_elimination *e, const factor *f, bool is_first, double limit,
                  bucket *b)
{
    bucket wider = *b;
    for (int i = 0; i < f->count; i++) {
        if (position_in(&wider, f->scope[i]) < wider.count)
            continue;
        wider.entries *= e->sizes[f->scope[i]];
        if (!is_first && (wider.entries > limit || wider.count > TSRI_MAX_SCOPE))
            return false;
        wider.scope[wider.count++] = f->scope[i];
    }
    *b = wider;
    return true;
}

static bool fits(const tsri_elimination *e, int v, double limit)
{
    bucket b = {1, {v}, e->sizes[v]};
    for (const link *l = e->variables[v].factors; l; l = l->next)
        if (!l->factor->is_taken && !widen(e, l->factor, false, limit, &b))
            return false;
    return true;
}

/* Adds a factor's table to one that is laid out over the bucket's variables. */
static void spread(const tsri_elimination *e, const bucket *b, const factor *f, double *sums)
{
    size_t strides[TSRI_MAX_SCOPE + 1] = {0};
    int digits[TSRI_MAX_SCOPE + 1] = {0};
    size_t stride = 1;
    for (int i = 0; i < f->count; i++) {
        strides[position_in(b, f->scope[i])] = stride;
        stride *= (size_t)e->sizes[f->scope[i]];
    }
    size_t size = (size_t)e->sizes[b->scope[0]];
    const double *from = f->table;
    for (size_t row = 0; row < (size_t)b->entries; row += size) {
        for (size_t value = 0; value < size; value++)
            sums[row + value] += from[value * strides[0]];
        for (int i = 1; i < b->count; i++) {
            if (++digits[i] < e->sizes[b->scope[i]]) {
                from += strides[i];
                break;
            }
            from -= strides[i] * (size_t)(digits[i] - 1);
            digits[i] = 0;
        }
    }
}

/* The mini-bucket is the list from `first` up to `end`. */
static tsr_status minimise(tsri_elimination *e, const bucket *b, const link *first, const link *end,
                           void **out)
{
    size_t size = (size_t)e->sizes[b->scope[0]];
    size_t rows = (size_t)b->entries / size;
    double *message = tsri_arena_alloc(&e->memo.arena, rows * sizeof *message);
    double *sums = message ? tsri_calloc(rows * size, sizeof *sums) : NULL;
    if (!sums)
        return TSR_ERR_NOMEM;
    for (const link *l = first; l != end; l = l->next)
        spread(e, b, l->factor, sums);
    for (size_t row = 0; row < rows; row++) {
        message[row] = INFINITY;
        for (size_t value = 0; value < size; value++)
            message[row] = TSRI_MIN(message[row], sums[row * size + value]);
    }
    free(sums);
    e->work += rows * size;
    *out = message;
    return TSR_OK;
}

static tsr_status send_message(tsri_elimination *e, const bucket *b, const link *first,
                               const link *end, int round)
{
    tsri_memo_add(&e->memo, (uint64_t)e->sizes[b->scope[0]]);
    for (const link *l = first; l != end; l = l->next) {
        tsri_memo_add(&e->memo, (uintptr_t)l->factor->table);
        for (int i = 0; i < l->factor->count; i++)
            tsri_memo_add(&e->memo, (uint64_t)position_in(b, l->factor->scope[i]));
    }
    void **table;
    TSRI_TRY(tsri_memo_find(&e->memo, &table));
    if (!*table)
        TSRI_TRY(minimise(e, b, first, end, table));
    factor *message;
    TSRI_TRY(add_factor(e, b->count - 1, b->scope + 1, *table, &message));
    for (int i = 1; i < b->count; i++)
        e->variables[b->scope[i]].round = round;
    return push(e, &e->variables[b->scope[0]].messages, message);
}

static double largest_bucket(const tsri_elimination *e)
{
    return fmax(((double)MOST_WORK - (double)e->work) / 8, SMALL_BUCKET);
}

static tsr_status eliminate(tsri_elimination *e, int v, int round)
{
    link *waiting = NULL;
    link **tail = &waiting;
    for (link *l = e->variables[v].factors; l; l = l->next) {
        if (l->factor->is_taken)
            continue;
        l->factor->is_taken = true;
        *tail = l;
        tail = &l->next;
    }
    *tail = NULL;
    /* Factors pass from `waiting` back to the variable's list, one mini-bucket after another. */
    link **taken = &e->variables[v].factors;
    *taken = NULL;
    while (waiting) {
        const link *end = *taken;
        bucket b = {1, {v}, e->sizes[v]};
        for (link **at = &waiting; *at;) {
            link *l = *at;
            if (!widen(e, l->factor, *taken == end, largest_bucket(e), &b)) {
                at = &l->next;
                continue;
            }
            *at = l->next;
            l->next = *taken;
            *taken = l;
        }
        TSRI_TRY(send_message(e, &b, *taken, end, round));
    }
    return TSR_OK;
}

/* Each round takes the variables with small buckets that do not touch, as the multiple minimum
 * degree ordering does. Equal layers are thus worn down alike, and share their messages. */
tsr_status tsri_elimination_run(tsri_elimination *e)
{
    int total = 0;
    for (int v = 0; v < e->count; v++)
        if (e->sizes[v] > 1)
            e->order[total++] = v;
    int *skipped = tsri_arena_alloc(&e->memo.arena, (size_t)total * sizeof *skipped);
    if (!skipped)
        return TSR_ERR_NOMEM;
    double limit = 4;
    for (int round = 1; e->eliminated < total; round++) {
        int before = e->eliminated;
        int left = 0;
        bool must = limit > 2 * largest_bucket(e);
        for (int i = before; i < total; i++) {
            int v = e->order[i];
            if (!must && (e->variables[v].round == round || !fits(e, v, limit))) {
                skipped[left++] = v;
                continue;
            }
            e->order[e->eliminated++] = v;
            TSRI_TRY(eliminate(e, v, round));
        }
        memcpy(e->order + e->eliminated, skipped, (size_t)left * sizeof *skipped);
        if (16 * (e->eliminated - before) < left)
            limit *= 2;
    }
    return TSR_OK;
}

static double sum_at(const tsri_elimination *e, const link *list)
{
    double sum = 0;
    for (; list; list = list->next) {
        const factor *f = list->factor;
        size_t index = 0;
        for (int i = f->count; i-- > 0;)
            index = index * (size_t)e->sizes[f->scope[i]] + (size_t)e->values[f->scope[i]];
        sum += f->table[index];
    }
    return sum;
}

/* Gives a variable its next best value, or its best if `is_first`. False if none is left. */
static bool advance(tsri_elimination *e, int v, bool is_first)
{
    tsri_variable *variable = &e->variables[v];
    int last = e->values[v];
    int best = -1;
    double least = INFINITY;
    double promised = sum_at(e, variable->messages);
    for (int value = 0; value < e->sizes[v]; value++) {
        e->values[v] = value;
        double step = sum_at(e, variable->factors) - promised;
        bool is_new = is_first || step > variable->step || (step == variable->step && value > last);
        if (is_new && step < least) {
            least = step;
            best = value;
        }
    }
    e->values[v] = TSRI_MAX(best, 0);
    variable->step = least;
    return best >= 0;
}

tsr_status tsri_elimination_visit(tsri_elimination *e, double bound, uint64_t most_settings,
                                  tsri_setting_visit visit, void *user, bool *finished)
{
    /* Variables are set from the last that was eliminated. Those from `level` up have values. */
    int level = e->eliminated;
    uint64_t steps_left = 4 * most_settings * ((uint64_t)e->eliminated + 1);
    bool is_first = true;
    *finished = true;
    while (e->constant < bound) {
        if (is_first && level == 0) {
            TSRI_TRY(visit(user, e->values, &bound));
            most_settings--;
            is_first = false;
        }
        level -= is_first;
        if (level == e->eliminated)
            break;
        tsri_variable *variable = &e->variables[e->order[level]];
        double above =
            level + 1 < e->eliminated ? e->variables[e->order[level + 1]].sum : e->constant;
        is_first = advance(e, e->order[level], is_first) && above + variable->step < bound;
        variable->sum = above + variable->step;
        level += !is_first;
        if (is_first && (!most_settings || !steps_left--)) {
            *finished = false;
            break;
        }
    }
    return TSR_OK;
}
