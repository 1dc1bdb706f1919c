#include "scheduler.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

#include <sched.h>
#include <unistd.h>

#include "guard.h"

namespace emu
{
namespace
{

/* Work that nobody has waited for in this long is run anyway: another process may need it. */
constexpr int64_t background_delay_ns = 1000000;

class Scheduler
{
  public:
    Frontier ready;
    Frontier unfinished;
    int64_t last_run_ns = 0;
    int64_t last_progress_ns = 0;
    double deadlock_seconds = setting("TESSERA_EMU_DEADLOCK_SECONDS", 60);
    bool held = false;

    ~Scheduler()
    {
        runtime_lock.lock();
        stopping = true;
        runtime_lock.unlock();
        wake.notify_one();
        if (background.joinable())
            background.join();
    }

    void make_ready(const std::shared_ptr<Node> &node)
    {
        auto later = [&](const auto &other) { return other->priority > node->priority; };
        ready.insert(std::find_if(ready.begin(), ready.end(), later), node);
    }

    void note_first_work()
    {
        last_run_ns = now_ns();
        if (!background.joinable()) {
            emu_counters before = host_thread.counters; /* This thread stands for the device. */
            background = std::thread([this] { run_background(); });
            host_thread.counters = before;
        }
        if (idle)
            wake.notify_one();
    }

    /* Runs until `finished` holds or nothing can move; returns whether anything did. */
    bool run(const std::function<bool()> &finished)
    {
        bool moved = false;
        if (!ready.empty()) {
            DeviceAccess access;
            while (!finished() && advance_one())
                moved = true;
        }
        last_run_ns = now_ns();
        if (moved)
            last_progress_ns = last_run_ns;
        return moved;
    }

  private:
    std::thread background;
    std::condition_variable wake;
    bool stopping = false;
    bool idle = false;

    bool advance_one()
    {
        for (size_t i = 0; i < ready.size(); i++) {
            Step step = ready[i]->work();
            if (step == Step::done)
                retire(i);
            if (step != Step::blocked)
                return true;
        }
        return false;
    }

    /* Successors mostly inherit the priority, so one stream can run far ahead of another. */
    void retire(size_t index)
    {
        std::shared_ptr<Node> node = ready[index];
        ready.erase(ready.begin() + static_cast<ptrdiff_t>(index));
        unfinished.erase(std::find(unfinished.begin(), unfinished.end(), node));
        node->done = true;
        node->work = nullptr;
        for (const auto &next : node->successors) {
            if (--next->unmet > 0)
                continue;
            if (random_below(4) != 0)
                next->priority = node->priority;
            make_ready(next);
        }
        node->successors.clear();
    }

    void run_background()
    {
        std::unique_lock<std::mutex> lock(runtime_lock);
        while (!stopping) {
            idle = unfinished.empty();
            if (idle)
                wake.wait(lock);
            idle = false;
            if (!stopping)
                wake.wait_for(lock, std::chrono::nanoseconds(background_delay_ns));
            if (!stopping && !held && now_ns() - last_run_ns >= background_delay_ns)
                run([] { return false; });
        }
    }
};

/* Made on first use, so that it stops before the state that its work needs is destroyed. */
Scheduler &scheduler()
{
    static Scheduler instance;
    return instance;
}

} // namespace

std::shared_ptr<Node> submit(Work work, int device, const Frontier &after)
{
    auto node = std::make_shared<Node>();
    node->work = std::move(work);
    node->device = device;
    node->priority = random_below(UINT64_MAX);
    for (const auto &earlier : after) {
        if (!earlier->done) {
            earlier->successors.push_back(node);
            node->unmet++;
        }
    }
    if (scheduler().unfinished.empty())
        scheduler().note_first_work();
    scheduler().unfinished.push_back(node);
    if (node->unmet == 0)
        scheduler().make_ready(node);
    return node;
}

bool reached(const Frontier &frontier)
{
    return std::all_of(frontier.begin(), frontier.end(), [](const auto &n) { return n->done; });
}

void merge(Frontier &into, const Frontier &from)
{
    for (const auto &node : from)
        if (std::find(into.begin(), into.end(), node) == into.end())
            into.push_back(node);
    into.erase(std::remove_if(into.begin(), into.end(), [](const auto &n) { return n->done; }),
               into.end());
}

Frontier outstanding(int device)
{
    Frontier nodes;
    for (const auto &node : scheduler().unfinished)
        if (node->device == device)
            nodes.push_back(node);
    return nodes;
}

bool stalled_since(int64_t start_ns)
{
    int64_t still_ns = now_ns() - std::max(start_ns, scheduler().last_progress_ns);
    return static_cast<double>(still_ns) > scheduler().deadlock_seconds * 1e9;
}

bool run_until(const std::function<bool()> &finished, const char *what)
{
    int64_t start_ns = now_ns();
    for (int idle_turns = 0; !finished(); idle_turns++) {
        /* Asked before running, so that work which reports its own deadlock does so first. */
        bool stalled = stalled_since(start_ns);
        if (scheduler().run(finished)) {
            idle_turns = 0;
            continue;
        }
        if (stalled) {
            report("deadlock: %s never ends", what);
            return false;
        }
        runtime_lock.unlock();
        if (idle_turns < 16)
            sched_yield();
        else
            usleep(100);
        runtime_lock.lock();
    }
    return true;
}

cudaError_t wait_for(const Frontier &frontier)
{
    host_thread.counters.host_waits++;
    /* A copy, since the stream or event may move on while the lock is given up. */
    bool ended = run_until([frontier] { return reached(frontier); }, "a wait for the device");
    return ended ? cudaSuccess : cudaErrorLaunchTimeout;
}

cudaError_t query(const Frontier &frontier)
{
    if (!reached(frontier) && random_below(8) != 0)
        scheduler().run([&] { return reached(frontier); });
    return reached(frontier) ? cudaSuccess : cudaErrorNotReady;
}

} // namespace emu

void emu_set_deadlock_seconds(double seconds)
{
    std::lock_guard<std::mutex> guard(emu::runtime_lock);
    emu::scheduler().deadlock_seconds = seconds;
}

void emu_hold_background(bool hold)
{
    std::lock_guard<std::mutex> guard(emu::runtime_lock);
    emu::scheduler().held = hold;
}
