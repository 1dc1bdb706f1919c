/* Filling a quantised target from sources of its own scheme, bit for bit.
 *
 * Only a scale that covers a whole matrix may have several sources. The target then takes the
 * largest, and the E4M3 numbers under the others are rescaled to it. */
#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "sync/lower.h"

enum {
    SOURCE = TSR_SIDE_SOURCE,
    TARGET = TSR_SIDE_TARGET,
    WHO_BYTES = 256
};

/* A piece that lies under one matrix scale on each side. */
typedef struct claim {
    int64_t entry[2]; /* By tsr_side: the scale's row-major number. */
    const tsri_weight *source;
    const tsri_piece *piece;
    size_t number;
} claim;

typedef struct carrier {
    tsri_program *program;
    const tsri_weight *target;
    tsri_role matrix_role; /* Of the scales that cover a matrix. */
    tsri_piece_pool pool;
    claim *claims;
    size_t claim_count;
    size_t claim_capacity;
} carrier;

bool tsri_can_carry(const tsri_program *p, const tsri_weight *source, const tsri_weight *target)
{
    const tsr_scheme *a = &source->scheme;
    const tsr_scheme *b = &target->scheme;
    bool can = a->kind == b->kind && a->block[0] == b->block[0] && a->block[1] == b->block[1] &&
               a->reciprocal == b->reciprocal &&
               (a->rule == b->rule || b->rule == TSR_SCALE_DEFAULT || tsri_scheme_is_mx(b));
    for (tsri_role role = 0; role < TSRI_ROLES; role++) {
        tsr_dtype from = p->arrays[source->components[role].array].dtype;
        tsr_dtype to = p->arrays[target->components[role].array].dtype;
        can &= from == to || (tsri_is_wide(from) && to == TSR_F32);
    }
    return can;
}

/* Bit d is set if an entry has several indices of dimension d. */
static unsigned coarse_dims(const tsri_component *component)
{
    unsigned dims = 0;
    for (int d = 0; d < component->ndim; d++)
        dims |= (unsigned)(component->divisor[d] > 1) << d;
    return dims;
}

/* Cuts a piece, side by side, into intervals of the `plain` dimensions and single indices of the
 * `single` ones. */
static tsr_status split(carrier *c, const tsri_piece *piece, const unsigned *plain,
                        const unsigned *single, tsri_pieces *out)
{
    *out = (tsri_pieces){0};
    TSRI_TRY(tsri_pieces_add(out, piece, &c->pool));
    for (tsri_piece *part = out->first; part;) {
        int loop = -1;
        for (int side = SOURCE; side <= TARGET && loop < 0; side++) {
            loop = tsri_piece_scattering_loop(part, side, plain[side]);
            for (int i = 0; i < part->loop_count && loop < 0; i++)
                loop = single[side] >> part->loops[i].dim[side] & 1 ? i : -1;
        }
        if (loop < 0)
            part = part->next;
        else
            TSRI_TRY(tsri_piece_cut(part, loop, 1, &c->pool));
    }
    return TSR_OK;
}

static tsr_status refuse(const tsri_weight *weight, const char *before, tsri_role role, int dim,
                         int64_t index)
{
    int64_t block = weight->components[role].divisor[dim];
    if (block == TSRI_WHOLE)
        return tsri_fail(TSR_ERR_INVALID,
                         "the mapping joins or reorders its columns, but a row has one scale");
    char who[WHO_BYTES];
    (void)snprintf(who, sizeof who, "the mapping cuts %s%.200s after", before,
                   *before ? weight->name : "it");
    return tsri_refuse_cut(who, dim, weight->ndim, index, block,
                           role == TSRI_ROLE_SCALES ? "a block" : "a packed word");
}

/* The pieces tile the target. So if each begins an entry, and takes whole entries or lies within
 * one, then every entry of the target is one entry of a source. */
static tsr_status check_alignment(const carrier *c, const tsri_weight *source, tsri_role role,
                                  const tsri_piece *piece)
{
    const tsri_component *from = &source->components[role];
    const tsri_component *to = &c->target->components[role];
    bool is_packed = role != TSRI_ROLE_SCALES;
    for (int d = 0; d < to->ndim; d++)
        if (piece->offset[TARGET][d] % to->divisor[d])
            return refuse(c->target, "", role, d, piece->offset[TARGET][d]);
    for (int d = 0; d < from->ndim; d++) {
        int64_t begin = piece->offset[SOURCE][d];
        int64_t divisor = from->divisor[d];
        if (begin % divisor &&
            (is_packed || begin / divisor != tsri_piece_last(piece, TSR_SIDE_SOURCE, d) / divisor))
            return refuse(source, "its source ", role, d, begin);
    }
    for (const tsri_piece_loop *l = piece->loops; l < piece->loops + piece->loop_count; l++) {
        int64_t divisors[] = {from->divisor[l->dim[SOURCE]], to->divisor[l->dim[TARGET]]};
        if (divisors[SOURCE] != divisors[TARGET] &&
            (is_packed || l->length > TSRI_MIN(divisors[SOURCE], divisors[TARGET])))
            return tsri_fail(TSR_ERR_INVALID,
                             "the mapping transposes or reshapes its source %s, so their blocks "
                             "are not the same",
                             source->name);
    }
    return TSR_OK;
}

/* Adds the moves of a piece of entries, or tells the survey. `source` is NULL for padding. */
static tsr_status copy(carrier *c, const tsri_weight *source, tsri_role role,
                       const tsri_piece *piece)
{
    tsri_survey *s = c->program->survey;
    if (!s)
        return tsri_program_move(c->program, TSRI_SEND_STEP, piece,
                                 source ? source->components[role].array : TSR_PADDING,
                                 c->target->components[role].array);
    tsri_carried *grown = tsri_grow(s->copies, &s->copy_capacity, s->copy_count + 1, sizeof *grown);
    if (!grown)
        return TSR_ERR_NOMEM;
    s->copies = grown;
    grown += s->copy_count++;
    *grown = (tsri_carried){*piece, c->target->index, .role = role};
    grown->piece.source = source ? source->index : TSR_PADDING;
    return TSR_OK;
}

/* Padding fills the entries that begin in it. Zero bits are a zero in every scheme: a value of
 * int4 is not, but it has a scale of zero. */
static tsr_status pad(carrier *c, tsri_role role, const tsri_piece *given)
{
    const tsri_component *to = &c->target->components[role];
    bool may_share = role == TSRI_ROLE_ZERO_POINTS ||
                     (role == TSRI_ROLE_SCALES && !tsri_scheme_is_int4(&c->target->scheme));
    tsri_piece piece = *given;
    for (int d = 0; d < to->ndim; d++) {
        int64_t begin = piece.offset[TARGET][d];
        int64_t skipped = (to->divisor[d] - begin % to->divisor[d]) % to->divisor[d];
        int loop[TSRI_MAX_LOOPS];
        if (!skipped)
            continue;
        if (!may_share)
            return refuse(c->target, "", role, d, begin);
        if (!tsri_piece_loops_of(&piece, TSR_SIDE_TARGET, d, loop) ||
            piece.loops[*loop].length <= skipped)
            return TSR_OK;
        piece = tsri_piece_narrow(&piece, *loop, skipped, piece.loops[*loop].length);
    }
    piece = tsri_piece_of_entries(&piece, to, to);
    return copy(c, NULL, role, &piece);
}

static tsr_status carry(carrier *c, const tsri_fill *fill, tsri_role role)
{
    const tsri_component *to = &c->target->components[role];
    const tsri_component *from = fill->source ? &fill->source->components[role] : to;
    const tsri_piece whole = fill->source ? *fill->piece : tsri_piece_on_target(fill->piece);
    tsri_pieces pieces;
    TSRI_TRY(split(c, &whole, (unsigned[]){coarse_dims(from), coarse_dims(to)}, (unsigned[]){0, 0},
                   &pieces));
    for (const tsri_piece *piece = pieces.first; piece; piece = piece->next) {
        if (!fill->source) {
            TSRI_TRY(pad(c, role, piece));
            continue;
        }
        TSRI_TRY(check_alignment(c, fill->source, role, piece));
        tsri_piece entries = tsri_piece_of_entries(piece, from, to);
        TSRI_TRY(copy(c, fill->source, role, &entries));
    }
    return TSR_OK;
}

static int64_t entry_number(const tsri_weight *weight, tsri_role role, const int64_t *index)
{
    int64_t number = 0;
    for (int d = 0; d < weight->ndim; d++)
        if (weight->components[role].divisor[d] == 1)
            number = number * weight->shape[d] + index[d];
    return number;
}

static tsr_status add_claims(carrier *c, const tsri_fill *fill)
{
    const tsri_weight *source = fill->source ? fill->source : c->target;
    const tsri_piece whole = fill->source ? *fill->piece : tsri_piece_on_target(fill->piece);
    const unsigned single[] = {~coarse_dims(&source->components[c->matrix_role]),
                               ~coarse_dims(&c->target->components[c->matrix_role])};
    tsri_pieces pieces;
    TSRI_TRY(split(c, &whole, (unsigned[]){0, 0}, single, &pieces));
    for (const tsri_piece *piece = pieces.first; piece; piece = piece->next) {
        claim *grown = tsri_grow(c->claims, &c->claim_capacity, c->claim_count + 1, sizeof *grown);
        if (!grown)
            return TSR_ERR_NOMEM;
        c->claims = grown;
        grown[c->claim_count] =
            (claim){{entry_number(source, c->matrix_role, piece->offset[SOURCE]),
                     entry_number(c->target, c->matrix_role, piece->offset[TARGET])},
                    fill->source,
                    piece,
                    c->claim_count};
        c->claim_count++;
    }
    return TSR_OK;
}

/* Padding comes last among the claims on one scale. */
static int compare_claims(const void *a, const void *b)
{
    const claim *x = a;
    const claim *y = b;
    if (x->entry[TARGET] != y->entry[TARGET])
        return x->entry[TARGET] < y->entry[TARGET] ? -1 : 1;
    if (x->source != y->source)
        return !y->source || (x->source && x->source < y->source) ? -1 : 1;
    if (x->entry[SOURCE] != y->entry[SOURCE])
        return x->entry[SOURCE] < y->entry[SOURCE] ? -1 : 1;
    return (x->number > y->number) - (x->number < y->number);
}

static bool has_new_scale(const claim *first, const claim *next)
{
    return next == first || next->source != next[-1].source ||
           next->entry[SOURCE] != next[-1].entry[SOURCE];
}

/* The piece from a claim's scale in its source to that in the target. */
static tsri_piece scale_piece(const carrier *c, const claim *claimed)
{
    tsri_piece corner = *claimed->piece;
    corner.loop_count = 0;
    return tsri_piece_of_entries(&corner, &claimed->source->components[c->matrix_role],
                                 &c->target->components[c->matrix_role]);
}

/* Adds `model` for each box that this rank holds of a component within a box of the target. The
 * box's entries become the task's values, or if `is_scale` its result. */
static tsr_status add_rescaling(carrier *c, tsri_sync_task model, const tsri_component *component,
                                const tsri_range_box *box, bool is_scale)
{
    tsri_holding held;
    TSRI_TRY(tsri_holding_of(c->program, component, &c->pool.arena, &held));
    tsri_box_walk walk = tsri_walk_of(component, held.region.dim);
    walk.by_matrix = true;
    for (int d = 0; !held.is_empty && d < walk.ndim; d++) {
        tsri_spans entries = tsri_spans_of(box->begin[d] / component->divisor[d],
                                           tsri_ceil_div(box->end[d], component->divisor[d]));
        walk.held[d] = tsri_spans_intersect(&walk.held[d], &entries, &c->pool.arena);
    }
    while (!held.is_empty && tsri_walk_next(&walk)) {
        int64_t index[TSR_MAX_DIMS];
        for (int d = 0; d < walk.ndim; d++)
            index[d] = walk.box.begin[d] * component->divisor[d];
        for (int i = 0, d = walk.ndim - 2; i < 2; i++, d++)
            model.task.extent[i] = walk.box.end[d] - walk.box.begin[d];
        model.operands[is_scale ? TSRI_GLOBAL_OUT : TSRI_VALUES] =
            tsri_holding_at(&held, index, is_scale ? NULL : &model.task.values);
        TSRI_TRY(tsri_program_add_task(c->program, &model));
    }
    return c->pool.arena.failed ? TSR_ERR_NOMEM : TSR_OK;
}

static tsr_status rescale(carrier *c, const tsri_sync_task *model, const claim *claimed)
{
    tsri_role role = c->matrix_role == TSRI_ROLE_SCALES ? TSRI_ROLE_VALUES : TSRI_ROLE_SCALES;
    tsri_pieces pieces;
    TSRI_TRY(split(c, claimed->piece, (unsigned[]){0, ~0U}, (unsigned[]){0, 0}, &pieces));
    for (const tsri_piece *piece = pieces.first; piece; piece = piece->next) {
        tsri_range_box box = tsri_box_of_piece(c->target->ndim, piece, TSR_SIDE_TARGET);
        TSRI_TRY(add_rescaling(c, *model, &c->target->components[role], &box, false));
    }
    return TSR_OK;
}

/* The sources' scales go to every rank that has the target's. One more element follows them. A task
 * rescales that on its way to the target's scale, since a rank may have the scale and no values. */
static tsr_status unify(carrier *c, const claim *first, const claim *end, int64_t count)
{
    tsri_program *p = c->program;
    const tsri_component *scale = &c->target->components[c->matrix_role];
    if (p->arrays[scale->array].dtype != TSR_F32)
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "its scale must be f32 to stand for several sources'");
    tsr_layout *made;
    const tsr_layout *layout;
    size_t factors;
    tsr_status status = tsr_layout_create(p->arrays[scale->array].layout->mesh, 1,
                                          &(int64_t){count + 1}, 0, NULL, NULL, &made);
    TSRI_TRY(tsri_program_adopt(p, status, made, &layout));
    tsri_program_begin_unit(p);
    TSRI_TRY(tsri_program_stage(p, c->target->name, layout, TSR_F32, &factors));
    tsri_program_expect_tasks(p, TSRI_FINISH_STEP, tsri_weight_hash(p, c->target));
    tsri_sync_task model = {.task = {.op = TSRI_RESCALE,
                                     .scheme = c->target->scheme,
                                     .block = {1, 1},
                                     .factor_count = count},
                            .operands[TSRI_FACTORS].array = factors,
                            .step = TSRI_FINISH_STEP};
    int64_t index = -1;
    for (const claim *next = first; next < end; next++) {
        if (has_new_scale(first, next)) {
            tsri_piece piece = scale_piece(c, next);
            memset(piece.offset[TARGET], 0, sizeof piece.offset[TARGET]);
            piece.offset[TARGET][0] = ++index;
            TSRI_TRY(tsri_program_move(p, TSRI_SEND_STEP, &piece,
                                       next->source->components[c->matrix_role].array, factors));
        }
        model.operands[TSRI_GLOBAL_IN] = (tsri_address){factors, index * (int64_t)sizeof(float)};
        TSRI_TRY(rescale(c, &model, next));
    }
    model.operands[TSRI_VALUES] = (tsri_address){factors, count * (int64_t)sizeof(float)};
    tsri_range_box box = tsri_box_of_piece(c->target->ndim, first->piece, TSR_SIDE_TARGET);
    TSRI_TRY(add_rescaling(c, model, scale, &box, true));
    return tsri_program_end_unit(p);
}

static tsr_status survey_rivals(carrier *c, const claim *first, const claim *end, int64_t count)
{
    tsri_survey *survey = c->program->survey;
    for (const claim *next = first; next < end; next++) {
        if (!has_new_scale(first, next))
            continue;
        tsri_piece piece = scale_piece(c, next);
        TSRI_TRY(copy(c, next->source, c->matrix_role, &piece));
        survey->copies[survey->copy_count - 1].entry = next->entry[SOURCE];
        survey->copies[survey->copy_count - 1].has_rival = --count > 0;
    }
    return TSR_OK;
}

static tsr_status settle_claims(carrier *c)
{
    qsort(c->claims, c->claim_count, sizeof *c->claims, compare_claims);
    const claim *last = c->claims + c->claim_count;
    for (const claim *first = c->claims, *end = first; first < last; first = end) {
        const claim *padding = first;
        int64_t count = 0;
        for (; end < last && end->entry[TARGET] == first->entry[TARGET]; end++) {
            count += end->source && has_new_scale(first, end);
            padding += end->source != NULL;
        }
        if (!count)
            return tsri_fail(TSR_ERR_UNSUPPORTED, "a whole matrix is padding, and has no scale");
        tsri_piece piece = scale_piece(c, first);
        if (c->program->survey)
            TSRI_TRY(survey_rivals(c, first, padding, count));
        else
            TSRI_TRY(count > 1 ? unify(c, first, padding, count)
                               : copy(c, first->source, c->matrix_role, &piece));
    }
    return TSR_OK;
}

static tsr_status carry_all(carrier *c, size_t count, const tsri_fill *fills)
{
    /* Scales come first, since lengths that suit them suit the rest. */
    static const tsri_role roles[] = {TSRI_ROLE_SCALES, TSRI_ROLE_GLOBAL_SCALE,
                                      TSRI_ROLE_ZERO_POINTS, TSRI_ROLE_VALUES};
    for (const tsri_role *role = roles; role < roles + TSRI_COUNT(roles); role++)
        for (size_t i = 0; c->target->components[*role].array && i < count; i++)
            TSRI_TRY(*role == c->matrix_role ? add_claims(c, &fills[i])
                                             : carry(c, &fills[i], *role));
    return c->claims ? settle_claims(c) : TSR_OK;
}

tsr_status tsri_add_carried(tsri_program *program, const tsri_weight *target, size_t count,
                            const tsri_fill *fills)
{
    carrier c = {.program = program,
                 .target = target,
                 .matrix_role = tsri_scheme_matrix_role(&target->scheme)};
    tsr_status status = carry_all(&c, count, fills);
    free(c.claims);
    (void)tsri_arena_finish(&c.pool.arena);
    return status;
}
