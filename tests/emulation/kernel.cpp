/* Grids of blocks of threads. A fiber runs one thread after another until one stops at a barrier
 * or sleeps; only then does the next thread need a fiber of its own. */
#include <algorithm>
#include <array>
#include <cstring>
#include <list>

#include "access.h"
#include "fiber.h"
#include "stream.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emu
{
namespace
{

constexpr unsigned warp_threads = 32;

enum class Stop {
    asleep,
    at_barrier,
    at_shuffle,
    shuffled
};

struct StoppedThread {
    Fiber *fiber;
    uint3 index;
    Stop stop;
    unsigned value; /* What it gives to a shuffle, and then what it gets. */
    unsigned distance;
};

struct Block {
    uint3 index;
    unsigned started_threads;
    int votes;
    int last_votes;
    std::vector<StoppedThread> stopped;
};

struct alignas(64) ArgumentLine {
    char bytes[64];
};

uint64_t volume(dim3 size)
{
    return uint64_t{size.x} * size.y * size.z;
}

uint3 unflatten(uint64_t index, dim3 size)
{
    if (index < size.x)
        return {static_cast<unsigned>(index), 0, 0};
    return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
            static_cast<unsigned>(index / size.x / size.y)};
}

struct Grid {
    dim3 size;
    dim3 block_size;
    int device;
    void (*entry)(const void *);
    std::vector<ArgumentLine> arguments;
    bool backwards;
    uint64_t started_blocks;
    std::list<Block> resident;

    uint3 in_order(uint64_t count, dim3 of) const
    {
        return unflatten(backwards ? volume(of) - 1 - count : count, of);
    }

    Step operator()();
};

Grid *grid;
Block *block;
StoppedThread current; /* Passes the reason and the value between a thread and the scheduler. */

void run_threads()
{
    while (block->started_threads < volume(blockDim)) {
        threadIdx = grid->in_order(block->started_threads++, blockDim);
        grid->entry(grid->arguments.data());
    }
}

/* Returns false if the thread went to sleep. */
bool resume(Fiber *fiber)
{
    set_kernel_stack(fiber->stack);
    if (fiber_resume(fiber))
        return true;
    block->stopped.push_back({fiber, threadIdx, current.stop, current.value, current.distance});
    return current.stop != Stop::asleep;
}

/* Exchanges the values of each warp whose threads are all at a shuffle. */
void complete_shuffles(std::vector<StoppedThread> &threads)
{
    std::array<std::array<StoppedThread *, warp_threads>, 1024 / warp_threads> warps = {};
    for (StoppedThread &t : threads) {
        unsigned rank = t.index.x + blockDim.x * (t.index.y + blockDim.y * t.index.z);
        if (t.stop == Stop::at_shuffle)
            warps[rank / warp_threads][rank % warp_threads] = &t;
    }
    for (auto &warp : warps) {
        if (std::find(warp.begin(), warp.end(), nullptr) != warp.end())
            continue;
        unsigned values[warp_threads];
        for (unsigned lane = 0; lane < warp_threads; lane++)
            values[lane] = warp[lane ^ warp[lane]->distance]->value;
        for (unsigned lane = 0; lane < warp_threads; lane++) {
            warp[lane]->value = values[lane];
            warp[lane]->stop = Stop::shuffled;
        }
    }
}

/* Resumes the sleepers and the warps that have shuffled or, if there are none, opens the barrier.
 * Returns whether any got on. */
bool resume_stopped_threads()
{
    std::vector<StoppedThread> threads;
    threads.swap(block->stopped);
    complete_shuffles(threads);
    auto waits = [](auto &t) { return t.stop == Stop::at_barrier || t.stop == Stop::at_shuffle; };
    bool open = std::all_of(threads.begin(), threads.end(), waits);
    if (open) {
        if (std::any_of(threads.begin(), threads.end(),
                        [](auto &t) { return t.stop == Stop::at_shuffle; }))
            fatal("a part of a warp never reaches a shuffle");
        block->last_votes = block->votes;
        block->votes = 0;
    }
    bool advanced = open;
    for (const StoppedThread &thread : threads) {
        threadIdx = thread.index;
        current = thread;
        if (waits(thread) && !open)
            block->stopped.push_back(thread);
        else if (resume(thread.fiber) || thread.stop == Stop::shuffled)
            advanced = true;
    }
    return advanced;
}

Step run_block(Block &next)
{
    block = &next;
    blockIdx = next.index;
    bool advanced = next.started_threads == 0;
    while (next.started_threads < volume(blockDim))
        resume(fiber_create(run_threads));
    while (!next.stopped.empty() && resume_stopped_threads())
        advanced = true;
    return next.stopped.empty() ? Step::done : advanced ? Step::advanced : Step::blocked;
}

/* Gives a turn to each block that fits on the device, so other streams run between waves. */
Step Grid::operator()()
{
    constexpr size_t most_resident = size_t{multiprocessors} * blocks_per_multiprocessor;
    if (started_blocks == 0)
        backwards = random_below(2) != 0;
    while (resident.size() < most_resident && started_blocks < volume(size))
        resident.push_back({in_order(started_blocks++, size), 0, 0, 0, {}});

    grid = this;
    gridDim = size;
    blockDim = block_size;
    begin_kernel(device, arguments.data(), arguments.size() * sizeof(ArgumentLine));
    bool advanced = false;
    resident.remove_if([&](Block &next) {
        Step step = run_block(next);
        advanced = advanced || step != Step::blocked;
        return step == Step::done;
    });
    end_kernel();
    if (resident.empty() && started_blocks == volume(size))
        return Step::done;
    return advanced ? Step::advanced : Step::blocked;
}

bool is_valid(dim3 size, dim3 threads)
{
    return volume(size) > 0 && size.x <= INT32_MAX && size.y <= 65535 && size.z <= 65535 &&
           volume(threads) > 0 && volume(threads) <= 1024 && threads.z <= 64;
}

} // namespace

cudaError_t launch(const cudaLaunchConfig_t &config, void (*entry)(const void *),
                   const void *arguments, size_t bytes)
{
    return api("cudaLaunchKernelEx", [&] {
        cudaStream_t stream = config.stream;
        EMU_TRY(resolve(stream));
        if (stream->device != host_thread.device)
            return cudaErrorInvalidResourceHandle;
        if (!is_valid(config.gridDim, config.blockDim))
            return cudaErrorInvalidConfiguration;
        if (config.dynamicSmemBytes != 0)
            fatal("dynamic shared memory is not emulated");
        size_t depth = stream->position.capture ? 0 : host_thread.launch_queue_depth;
        auto has_room = [&] { return !depth || outstanding(stream->device).size() < depth; };
        if (!run_until(has_room, "a launch into a full queue"))
            return cudaErrorLaunchTimeout;
        Grid work = {config.gridDim, config.blockDim, stream->device, entry, {}, false, 0, {}};
        work.arguments.resize(bytes / sizeof(ArgumentLine) + 1);
        memcpy(work.arguments.data(), arguments, bytes);
        host_thread.counters.launches++;
        return enqueue(stream, std::move(work));
    });
}

int block_barrier(bool vote)
{
    block->votes += vote;
    current.stop = Stop::at_barrier;
    fiber_suspend();
    return block->last_votes;
}

unsigned shuffle_xor(unsigned mask, unsigned value, int distance)
{
    if (mask != ~0U || static_cast<unsigned>(distance) >= warp_threads)
        fatal("only shuffles of a whole warp are emulated");
    current = {nullptr, {}, Stop::at_shuffle, value, static_cast<unsigned>(distance)};
    fiber_suspend();
    return current.value;
}

void yield_thread()
{
    current.stop = Stop::asleep;
    fiber_suspend();
}

} // namespace emu

void emu_set_launch_queue_depth(int depth)
{
    emu::host_thread.launch_queue_depth = depth;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func)
{
    return emu::api(__func__, [&] {
        *attr = {};
        attr->maxThreadsPerBlock = 1024;
        return func ? cudaSuccess : cudaErrorInvalidValue;
    });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks,
                                                                   const void * /*func*/,
                                                                   int /*blockSize*/,
                                                                   size_t /*dynamicSMemSize*/,
                                                                   unsigned /*flags*/)
{
    return emu::api(__func__, [&] {
        *numBlocks = emu::blocks_per_multiprocessor;
        return cudaSuccess;
    });
}
