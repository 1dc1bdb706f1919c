#include "progress_thread.hpp"

#include <atomic>

#include <pthread.h>

namespace
{

std::atomic<bool> exiting{false};
std::atomic<int> threads_in_python{0};
thread_local bool is_progress_thread = false;

void shut_out_progress_threads()
{
    exiting = true;
    WithoutGil unlocked;
    while (threads_in_python > int(is_progress_thread))
        usleep(1000);
}

} // namespace

/* Any other thread that reaches a callback has come from Python, and has a thread state. */
CallbackScope::CallbackScope() : counted_(!PyGILState_GetThisThreadState())
{
    if (!counted_)
        return;
    is_progress_thread = true;
    threads_in_python++;
    refused_ = exiting;
}

CallbackScope::~CallbackScope()
{
    if (counted_)
        threads_in_python--;
}

bool on_progress_thread()
{
    return is_progress_thread;
}

void bind_progress_threads(nb::module_ &module)
{
    (void)pthread_atfork(nullptr, nullptr, [] { threads_in_python = 0; });
    module.def("shut_out_progress_threads", shut_out_progress_threads);
    nb::module_::import_("atexit").attr("register")(module.attr("shut_out_progress_threads"));
}
