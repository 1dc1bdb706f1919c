/* Reductions and casts. Where one kernel can do the whole job it runs straight from the inputs to
 * the output. Everything else goes tile by tile through buffers that stay in the first-level
 * cache, so each input is still read once. */
#include "base/integer.h"
#include "kernels/call.h"
#include "kernels/scalar.h"
#include "kernels/walk.h"

enum {
    SCRATCH_BYTES = 32768,
    TILE_BYTES = 4096,
    /* A transposed operand needs long runs both ways, so its tiles are as large as will fit. */
    TRANSPOSED_TILE_BYTES = 16384,
    TRANSPOSED_TILE_WIDTH = 64,
    /* Shorter rows are packed together, to fill a vector. */
    SHORT_ROW = TSRI_CACHE_LINE
};

/* A task, with a cast seen as a sum of one term. */
typedef struct reduce_job {
    const tsri_host_kernels *kernels;
    const tsri_task *task;
    const tsri_reduction *reduction;
    tsr_dtype rounded; /* The type that the last level rounds to. */
    tsri_walk walk;
    bool short_rows;
    struct {
        int64_t start[2];
        int64_t extent[2];
    } tile; /* Within the current plane. */
    /* Each buffer holds one tile. `buffers` has the totals of each level and the result. */
    char *buffers;
    int64_t buffer_bytes;
    char *pack_buffers; /* For inputs that a kernel cannot read where they are. */
    int pack_buffer_count;
} reduce_job;

static const tsri_reduction one_term = {1, {{TSR_SUM, 1}}};

/* Whether a kernel can work on `view` where it is. Short rows must follow each other. */
static inline bool is_in_rows(const reduce_job *job, const tsri_view *view, tsr_dtype dtype)
{
    const int64_t size = tsri_dtype_size(dtype);
    return tsri_walk_is_dense(&job->walk, view, size) &&
           (!job->short_rows ||
            tsri_walk_stride(&job->walk, view, 1) == tsri_walk_extent(&job->walk, 0) * size);
}

static inline int count_inputs_in_rows(const reduce_job *job)
{
    int count = 0;
    for (int i = 0; i < job->task->input_count; i++)
        count += is_in_rows(job, &job->task->inputs[i], job->task->in_dtype);
    return count;
}

static inline void detect_short_rows(reduce_job *job)
{
    const int size = TSRI_MIN(tsri_dtype_size(job->task->in_dtype), tsri_dtype_size(job->rounded));
    job->short_rows = job->walk.nest.depth > 1 && job->walk.nest.extent[0] * size < SHORT_ROW;
}

static inline bool is_one_fold(const reduce_job *job)
{
    return job->reduction->level_count == 1 && job->task->input_count <= TSRI_FOLD_INPUTS;
}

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
    fold->in[fold->count++].step = fold->width * tsri_dtype_size(fold->in_dtype);
}

static void write_buffer(char *buffer, tsr_dtype dtype, tsri_fold *fold)
{
    fold->out = buffer;
    fold->out_step = fold->width * tsri_dtype_size(dtype);
    fold->out_dtype = dtype;
}

/* Runs `kernel`, on one long row if no operand has gaps. */
static void run_on_tile(void (*kernel)(const tsri_fold *), tsri_fold *fold)
{
    bool gapless = fold->out_step == fold->width * tsri_dtype_size(fold->out_dtype);
    for (int i = 0; i < fold->count; i++)
        gapless &= fold->in[i].step == fold->width * tsri_dtype_size(fold->in_dtype);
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
        .size = tsri_dtype_size(is_output ? job->task->out_dtype : job->task->in_dtype),
        .streaming = is_output && job->task->streaming,
    };
    int64_t *strided = is_output ? plane.out_stride : plane.in_stride;
    int64_t *packed = is_output ? plane.in_stride : plane.out_stride;
    /* Dimension 0 of a plane is along the rows of what it writes. */
    const int swapped =
        is_output && job->tile.extent[1] > 1 && tsri_walk_stride(&job->walk, view, 1) == plane.size;
    for (int k = 0; k < 2; k++) {
        plane.extent[k ^ swapped] = job->tile.extent[k];
        strided[k ^ swapped] = tsri_walk_stride(&job->walk, view, k);
        packed[k ^ swapped] = k == 0 ? plane.size : plane.size * job->tile.extent[0];
    }
    tsri_host_copy_plane(job->kernels, &plane);
}

/* Adds inputs to `fold`, at most `wanted`. Stops early if it runs out of pack buffers. */
static void read_inputs(const reduce_job *job, const tsri_view *inputs, int wanted, tsri_fold *fold)
{
    int packed_count = 0;
    for (int i = 0; i < TSRI_MIN(wanted, TSRI_FOLD_INPUTS); i++) {
        if (is_in_rows(job, &inputs[i], fold->in_dtype)) {
            read_view(job, &inputs[i], fold);
        } else if (packed_count < job->pack_buffer_count) {
            char *buffer = job->pack_buffers + packed_count++ * job->buffer_bytes;
            move_tile(job, &inputs[i], buffer);
            read_buffer(buffer, fold);
        } else {
            return;
        }
    }
}

static char *totals_of(const reduce_job *job, int level)
{
    return job->buffers + level * job->buffer_bytes;
}

/* Folds the current tile, but leaves the last fold in `fold` with no output. The levels count like
 * an odometer: when one has all its terms, its total is the next term of the level above. */
static void fold_tile(const reduce_job *job, tsri_fold *fold)
{
    const tsri_reduction *reduction = job->reduction;
    const tsr_dtype accumulator = tsri_dtype_accumulator(job->task->in_dtype);
    int taken[TSR_MAX_AXES] = {0};
    const tsri_view *inputs = job->task->inputs;
    for (int level = 0;;) {
        const int count = reduction->levels[level].count;
        begin_fold(job, reduction->levels[level].op, level == 0 ? job->task->in_dtype : accumulator,
                   fold);
        if (level == 0) {
            read_inputs(job, inputs, count - taken[0], fold);
            inputs += fold->count;
        } else {
            read_buffer(totals_of(job, level - 1), fold);
        }
        fold->carry = taken[level] > 0 ? totals_of(job, level) : NULL;
        taken[level] += fold->count;
        const bool complete = taken[level] == count;
        if (complete) {
            fold->divisor = count;
            taken[level] = 0;
            if (level == reduction->level_count - 1)
                return;
        }
        write_buffer(totals_of(job, level),
                     complete ? accumulator : tsri_total_dtype(fold->op, accumulator), fold);
        run_on_tile(job->kernels->fold, fold);
        level = complete ? level + 1 : 0;
    }
}

static void run_tile(const reduce_job *job)
{
    const tsri_task *task = job->task;
    char *result = totals_of(job, is_one_fold(job) ? 0 : job->reduction->level_count);
    tsri_fold last;
    fold_tile(job, &last);
    void (*kernel)(const tsri_fold *) = task->reduction ? job->kernels->fold : job->kernels->cast;
    if (job->rounded != task->out_dtype) {
        write_buffer(result, job->rounded, &last);
        run_on_tile(kernel, &last);
        begin_fold(job, TSR_SUM, job->rounded, &last);
        read_buffer(result, &last);
        kernel = job->kernels->cast;
        result = job->pack_buffers;
    }
    if (is_in_rows(job, &task->out, task->out_dtype)) {
        write_output(job, &last);
        run_on_tile(kernel, &last);
    } else {
        write_buffer(result, task->out_dtype, &last);
        run_on_tile(kernel, &last);
        move_tile(job, &task->out, result);
    }
}

/* Orders the loops for the first transposed input, and returns whether there is one. If all inputs
 * are transposed and together are larger than the result, the walk follows their rows, so that only
 * the result needs transposing. */
static bool order_for_transpose(reduce_job *job)
{
    const tsri_task *task = job->task;
    const int64_t size = tsri_dtype_size(task->in_dtype);
    bool transposed = false;
    for (int i = 0; i < task->input_count && !transposed; i++)
        transposed = !tsri_walk_is_dense(&job->walk, &task->inputs[i], size) &&
                     tsri_walk_find_transpose(&job->walk, &task->inputs[i]);
    bool follow = transposed && task->input_count * size > tsri_dtype_size(task->out_dtype);
    for (int i = 0; i < task->input_count && follow; i++)
        follow = tsri_walk_stride(&job->walk, &task->inputs[i], 1) == size;
    if (follow) {
        tsri_walk_swap(&job->walk, 0, 1);
        detect_short_rows(job);
    }
    return transposed;
}

/* The type of the widest running total. */
static tsr_dtype widest_total(const reduce_job *job)
{
    const tsr_dtype accumulator = tsri_dtype_accumulator(job->task->in_dtype);
    for (int level = 0; level < job->reduction->level_count; level++)
        if (job->reduction->levels[level].op == TSR_AVG)
            return tsri_total_dtype(TSR_AVG, accumulator);
    return accumulator;
}

/* Divides `scratch` into buffers of at most `bytes`, and returns how many elements each holds. */
static int64_t divide_scratch(reduce_job *job, char *scratch, int64_t bytes)
{
    const tsri_task *task = job->task;
    const int packed = task->input_count - count_inputs_in_rows(job);
    const int reserved = is_one_fold(job) ? 1 : job->reduction->level_count + 1;
    job->pack_buffer_count = TSRI_MAX(1, TSRI_MIN(packed, TSRI_FOLD_INPUTS));
    while ((reserved + job->pack_buffer_count) * bytes > SCRATCH_BYTES)
        bytes /= 2;
    job->buffers = scratch;
    job->buffer_bytes = bytes;
    job->pack_buffers = scratch + reserved * bytes;
    int size = TSRI_MAX(tsri_dtype_size(job->rounded), tsri_dtype_size(task->out_dtype));
    if (!is_one_fold(job))
        size = TSRI_MAX(size, tsri_dtype_size(widest_total(job)));
    else if (packed > 0)
        size = TSRI_MAX(size, tsri_dtype_size(task->in_dtype));
    return bytes / size;
}

/* Not inlined, so that the direct route does not pay for the stack. */
static __attribute__((noinline)) void run_tiled(reduce_job job)
{
    _Alignas(TSRI_CACHE_LINE) char scratch[SCRATCH_BYTES];
    const bool transposed = order_for_transpose(&job);
    const int64_t capacity =
        divide_scratch(&job, scratch, transposed ? TRANSPOSED_TILE_BYTES : TILE_BYTES);

    const int64_t width = tsri_walk_extent(&job.walk, 0);
    const int64_t rows = tsri_walk_extent(&job.walk, 1);
    const int64_t tile_width = TSRI_MIN(width, transposed ? TRANSPOSED_TILE_WIDTH : capacity);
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

/* Describes the whole of the current plane as one fold, whose rows are the steps of `loop`. */
static inline void fold_plane(const reduce_job *job, int loop, tsri_fold *fold)
{
    const tsri_task *task = job->task;
    const tsri_walk *walk = &job->walk;
    fold->width = loop == 0 ? 1 : tsri_walk_extent(walk, 0);
    fold->rows = tsri_walk_extent(walk, loop);
    fold->out = tsri_walk_origin(walk, &task->out);
    fold->out_step = tsri_walk_stride(walk, &task->out, loop);
    fold->carry = NULL;
    fold->in_dtype = task->in_dtype;
    fold->out_dtype = task->out_dtype;
    fold->op = job->reduction->levels[0].op;
    fold->count = fold->divisor = task->input_count;
    fold->streaming = task->streaming;
    for (int i = 0; i < task->input_count; i++) {
        fold->in[i].data = tsri_walk_origin(walk, &task->inputs[i]);
        fold->in[i].step = tsri_walk_stride(walk, &task->inputs[i], loop);
        /* In place, the output is in cache already. */
        fold->streaming &= task->inputs[i].data != task->out.data;
    }
}

static inline bool all_are_dense(const reduce_job *job)
{
    const tsri_task *task = job->task;
    bool dense = tsri_walk_is_dense(&job->walk, &task->out, tsri_dtype_size(task->out_dtype));
    for (int i = 0; i < task->input_count; i++)
        dense &= tsri_walk_is_dense(&job->walk, &task->inputs[i], tsri_dtype_size(task->in_dtype));
    return dense;
}

/* Runs one kernel on each plane. Returns false, having done nothing, if there is none that can. */
static inline bool run_direct(reduce_job *job)
{
    const tsri_host_kernels *kernels = job->kernels;
    const bool dense = all_are_dense(job);
    const bool column = !dense && job->walk.nest.depth == 1; /* Rows of one element. */
    const bool short_rows = job->short_rows || column;
    if (!(dense || column) || (short_rows && !kernels->fold_short_rows))
        return false;
    do {
        tsri_fold fold;
        fold_plane(job, column ? 0 : 1, &fold);
        if (!short_rows)
            (job->task->reduction ? kernels->fold : kernels->cast)(&fold);
        else if (!kernels->fold_short_rows(&fold))
            return false;
    } while (tsri_walk_next(&job->walk));
    return true;
}

/* Rounding to f32 changes nothing, so an f32 result is rounded straight to a narrow output type. */
static tsr_dtype rounded_dtype(const tsri_task *task)
{
    if (!task->reduction ||
        (task->result_dtype == TSR_F32 && tsri_dtype_is_narrow(task->out_dtype)))
        return task->out_dtype;
    return task->result_dtype;
}

/* Returns whether the result is one fold of the inputs, rounded once. */
static inline bool begin_job(const tsri_host_kernels *kernels, const tsri_task *task,
                             reduce_job *job)
{
    job->kernels = kernels;
    job->task = task;
    job->reduction =
        task->reduction && task->reduction->level_count > 0 ? task->reduction : &one_term;
    job->rounded = rounded_dtype(task);
    tsri_walk_start(&job->walk, task);
    detect_short_rows(job);
    return is_one_fold(job) && job->rounded == task->out_dtype;
}

void tsri_host_reduce(const tsri_host_kernels *kernels, const tsri_task *task)
{
    reduce_job job;
    if (!begin_job(kernels, task, &job) || !run_direct(&job))
        run_tiled(job);
}

bool tsri_host_prepare_reduce(const tsri_host_kernels *kernels, const tsri_task *task,
                              tsri_host_call *call)
{
    reduce_job job;
    if (!begin_job(kernels, task, &job) || !all_are_dense(&job) || job.short_rows ||
        job.walk.nest.depth > 2)
        return false;
    call->copy = NULL;
    call->fold = task->reduction ? kernels->fold : kernels->cast;
    fold_plane(&job, 1, &call->args);
    return true;
}
