/* Reductions and casts. Where one kernel can do the whole job it runs straight from the inputs to
 * the output. Everything else goes tile by tile through buffers that stay in the first-level
 * cache, so each input is still read once. */
#include "base/integer.h"
#include "kernels/host.h"
#include "kernels/scalar.h"
#include "kernels/walk.h"

enum {
    TILE_BYTES = 4096,
    /* A transposed input needs long runs both ways, so its tiles are as large as will fit. */
    CROSSED_TILE_BYTES = 16384,
    CROSSED_TILE_WIDTH = 64,
    SCRATCH_BYTES = (TSR_MAX_AXES + 2) * TILE_BYTES,
    /* In bytes of accumulators. Shorter rows are packed together, to fill a vector. */
    SHORT_ROW = TSRI_CACHE_LINE / 2
};

/* A task, with a cast seen as a sum of one term. */
typedef struct reduce_job {
    const tsri_host_kernels *kernels;
    const tsri_task *task;
    const tsri_reduction *reduction;
    tsr_dtype accumulator;
    tsr_dtype rounded; /* The type that the last level rounds to. */
    tsri_walk walk;
    bool inputs_in_rows; /* A kernel can read them where they are. */
    bool output_in_rows;
    struct {
        int64_t start[2];
        int64_t extent[2];
    } tile; /* Within the current plane. */
    /* Buffers of one tile each. */
    char *spare;
    char *result;
    char *totals[TSR_MAX_AXES];
} reduce_job;

static const tsri_reduction one_term = {1, {{TSR_SUM, 1}}};

static inline char *tile_origin(const reduce_job *job, const tsri_view *view)
{
    return tsri_walk_origin(&job->walk, view) +
           job->tile.start[0] * tsri_walk_stride(&job->walk, view, 0) +
           job->tile.start[1] * tsri_walk_stride(&job->walk, view, 1);
}

/* Starts a fold of the current tile that has no inputs or output yet. */
static inline void begin_fold(const reduce_job *job, tsr_op op, tsr_dtype in_dtype, tsri_fold *fold)
{
    fold->width = job->tile.extent[0];
    fold->rows = job->tile.extent[1];
    fold->carry = NULL;
    fold->in_dtype = in_dtype;
    fold->op = op;
    fold->divisor = 1;
    fold->streaming = false;
    fold->count = 0;
}

static inline void read_view(const reduce_job *job, const tsri_view *view, tsri_fold *fold)
{
    fold->in[fold->count].data = tile_origin(job, view);
    fold->in[fold->count++].step = tsri_walk_stride(&job->walk, view, 1);
}

static inline void write_output(const reduce_job *job, tsri_fold *fold)
{
    fold->out = tile_origin(job, &job->task->out);
    fold->out_step = tsri_walk_stride(&job->walk, &job->task->out, 1);
    fold->out_dtype = job->task->out_dtype;
}

static void read_buffer(const char *buffer, tsri_fold *fold)
{
    fold->in[fold->count].data = buffer;
    fold->in[fold->count++].step = fold->width * tsri_scalar_size(fold->in_dtype);
}

static void write_buffer(char *buffer, tsr_dtype dtype, tsri_fold *fold)
{
    fold->out = buffer;
    fold->out_step = fold->width * tsri_scalar_size(dtype);
    fold->out_dtype = dtype;
}

/* Runs `kernel`, on one long row if no operand has gaps. */
static void run_on_tile(void (*kernel)(const tsri_fold *), tsri_fold *fold)
{
    bool gapless = fold->out_step == fold->width * tsri_scalar_size(fold->out_dtype);
    for (int i = 0; i < fold->count; i++)
        gapless &= fold->in[i].step == fold->width * tsri_scalar_size(fold->in_dtype);
    if (gapless) {
        fold->width *= fold->rows;
        fold->rows = 1;
    }
    kernel(fold);
}

/* Copies the current tile of an input into `buffer`, or that of the output out of it. */
static void move_tile(const reduce_job *job, const tsri_view *view, char *buffer)
{
    const bool is_output = view == &job->task->out;
    tsri_plane plane = {
        .out = is_output ? tile_origin(job, view) : buffer,
        .in = is_output ? buffer : tile_origin(job, view),
        .size = tsri_scalar_size(is_output ? job->task->out_dtype : job->task->in_dtype),
        .extent = {job->tile.extent[0], job->tile.extent[1]},
    };
    int64_t *strided = is_output ? plane.out_stride : plane.in_stride;
    int64_t *packed = is_output ? plane.in_stride : plane.out_stride;
    strided[0] = tsri_walk_stride(&job->walk, view, 0);
    strided[1] = tsri_walk_stride(&job->walk, view, 1);
    packed[0] = plane.size;
    packed[1] = plane.size * plane.extent[0];
    tsri_host_copy_plane(job->kernels, &plane);
}

/* Adds inputs to `fold`, at most `wanted`. One that is not in rows goes alone, through a buffer. */
static void read_inputs(const reduce_job *job, const tsri_view *inputs, int wanted, tsri_fold *fold)
{
    if (job->inputs_in_rows) {
        for (int i = 0; i < TSRI_MIN(wanted, TSRI_FOLD_INPUTS); i++)
            read_view(job, &inputs[i], fold);
    } else {
        move_tile(job, inputs, job->spare);
        read_buffer(job->spare, fold);
    }
}

/* Reduces the current tile into `job->result`, as `job->rounded`. The levels count like an
 * odometer: when one has all its terms, its total is the next term of the level above. */
static void fold_tile(const reduce_job *job)
{
    const tsri_reduction *reduction = job->reduction;
    int taken[TSR_MAX_AXES] = {0};
    const tsri_view *inputs = job->task->inputs;
    for (int level = 0; level < reduction->level_count;) {
        const int count = reduction->levels[level].count;
        tsri_fold fold;
        begin_fold(job, reduction->levels[level].op,
                   level == 0 ? job->task->in_dtype : job->accumulator, &fold);
        if (level == 0) {
            read_inputs(job, inputs, count - taken[0], &fold);
            inputs += fold.count;
        } else {
            read_buffer(job->totals[level - 1], &fold);
        }
        fold.carry = taken[level] > 0 ? job->totals[level] : NULL;
        taken[level] += fold.count;
        const bool complete = taken[level] == count;
        if (complete && level == reduction->level_count - 1)
            write_buffer(job->result, job->rounded, &fold);
        else
            write_buffer(job->totals[level], job->accumulator, &fold);
        if (complete) {
            fold.divisor = count;
            taken[level] = 0;
        }
        run_on_tile(job->kernels->fold, &fold);
        level = complete ? level + 1 : 0;
    }
}

static void run_tile(const reduce_job *job)
{
    const tsri_task *task = job->task;
    tsri_fold cast;
    begin_fold(job, TSR_SUM, task->reduction ? job->rounded : task->in_dtype, &cast);
    if (task->reduction) {
        fold_tile(job);
        read_buffer(job->result, &cast);
    } else {
        read_inputs(job, task->inputs, 1, &cast);
    }

    if (cast.in_dtype == task->out_dtype) {
        move_tile(job, &task->out, job->result);
    } else if (job->output_in_rows) {
        write_output(job, &cast);
        run_on_tile(job->kernels->cast, &cast);
    } else {
        char *other = task->reduction ? job->spare : job->result;
        write_buffer(other, task->out_dtype, &cast);
        run_on_tile(job->kernels->cast, &cast);
        move_tile(job, &task->out, other);
    }
}

/* Suits the walk to the first transposed input, and returns whether there is one. */
static bool cross_walk(reduce_job *job)
{
    const tsri_task *task = job->task;
    for (int i = 0; i < task->input_count && !job->inputs_in_rows; i++)
        if (!tsri_walk_is_dense(&job->walk, &task->inputs[i], tsri_scalar_size(task->in_dtype)) &&
            tsri_walk_cross(&job->walk, &task->inputs[i]))
            return true;
    return false;
}

/* Divides `scratch` into buffers of at most `bytes`, and returns how many elements each holds. */
static int64_t share_scratch(reduce_job *job, char *scratch, int64_t bytes)
{
    const int levels = job->task->reduction ? job->reduction->level_count : 0;
    while ((levels + 2) * bytes > SCRATCH_BYTES)
        bytes /= 2;
    job->spare = scratch;
    job->result = scratch + bytes;
    for (int level = 0; level < levels; level++)
        job->totals[level] = scratch + (level + 2) * bytes;
    return bytes /
           TSRI_MAX(tsri_scalar_size(job->accumulator), tsri_scalar_size(job->task->out_dtype));
}

/* Not inlined, so that the direct route does not pay for the stack. */
static __attribute__((noinline)) void run_tiled(reduce_job job)
{
    _Alignas(TSRI_CACHE_LINE) char scratch[SCRATCH_BYTES];
    const bool crossed = cross_walk(&job);
    const int64_t capacity =
        share_scratch(&job, scratch, crossed ? CROSSED_TILE_BYTES : TILE_BYTES);

    const int64_t width = tsri_walk_extent(&job.walk, 0);
    const int64_t rows = tsri_walk_extent(&job.walk, 1);
    const int64_t tile_width = TSRI_MIN(width, crossed ? CROSSED_TILE_WIDTH : capacity);
    const int64_t tile_rows = capacity / tile_width;
    int64_t *start = job.tile.start;
    do {
        for (start[1] = 0; start[1] < rows; start[1] += tile_rows) {
            for (start[0] = 0; start[0] < width; start[0] += tile_width) {
                job.tile.extent[0] = TSRI_MIN(tile_width, width - start[0]);
                job.tile.extent[1] = TSRI_MIN(tile_rows, rows - start[1]);
                run_tile(&job);
            }
        }
    } while (tsri_walk_next(&job.walk));
}

static void run_direct(reduce_job *job)
{
    const tsri_task *task = job->task;
    job->tile.start[0] = job->tile.start[1] = 0;
    job->tile.extent[0] = tsri_walk_extent(&job->walk, 0);
    job->tile.extent[1] = tsri_walk_extent(&job->walk, 1);
    do {
        tsri_fold fold;
        begin_fold(job, job->reduction->levels[0].op, task->in_dtype, &fold);
        write_output(job, &fold);
        fold.divisor = task->input_count;
        fold.streaming = task->streaming;
        for (int i = 0; i < task->input_count; i++) {
            read_view(job, &task->inputs[i], &fold);
            /* In place, the output is in cache already. */
            fold.streaming &= task->inputs[i].data != task->out.data;
        }
        (task->reduction ? job->kernels->fold : job->kernels->cast)(&fold);
    } while (tsri_walk_next(&job->walk));
}

/* Rounding to f32 changes nothing, so a narrow output can then be rounded to at once. */
static tsr_dtype rounded_dtype(const tsri_task *task)
{
    if (!task->reduction || (task->result_dtype == TSR_F32 && tsri_is_narrow(task->out_dtype)))
        return task->out_dtype;
    return task->result_dtype;
}

void tsri_host_reduce(const tsri_host_kernels *kernels, const tsri_task *task)
{
    reduce_job job;
    job.kernels = kernels;
    job.task = task;
    job.reduction =
        task->reduction && task->reduction->level_count > 0 ? task->reduction : &one_term;
    job.accumulator = tsri_scalar_accumulator(task->in_dtype);
    job.rounded = rounded_dtype(task);
    tsri_walk_start(&job.walk, task);

    const bool long_rows =
        tsri_walk_extent(&job.walk, 0) * tsri_scalar_size(job.accumulator) >= SHORT_ROW ||
        job.walk.nest.depth < 2;
    job.output_in_rows =
        long_rows && tsri_walk_is_dense(&job.walk, &task->out, tsri_scalar_size(task->out_dtype));
    job.inputs_in_rows = long_rows;
    const int in_size = tsri_scalar_size(task->in_dtype);
    for (int i = 0; i < task->input_count; i++)
        job.inputs_in_rows &= tsri_walk_is_dense(&job.walk, &task->inputs[i], in_size);

    if (job.inputs_in_rows && job.output_in_rows && job.reduction->level_count == 1 &&
        task->input_count <= TSRI_FOLD_INPUTS && job.rounded == task->out_dtype)
        run_direct(&job);
    else
        run_tiled(job);
}
