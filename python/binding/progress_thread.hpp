/* Letting a context's progress thread into Python, which it enters to call a transport. */
#ifndef TESSERA_PYTHON_PROGRESS_THREAD_HPP
#define TESSERA_PYTHON_PROGRESS_THREAD_HPP

#include "binding.hpp"

/* Encloses a callback, and is made before the GIL is taken. */
class CallbackScope
{
  public:
    CallbackScope();
    CallbackScope(const CallbackScope &) = delete;
    ~CallbackScope();

    /* A progress thread must stay out once Python is exiting: it would never get the GIL, and its
     * context could then not be destroyed. */
    bool is_refused() const
    {
        return refused_;
    }

  private:
    bool counted_ = false;
    bool refused_ = false;
};

/* Whether this is a progress thread. It has its context's lock, so it must wait for no context. */
bool on_progress_thread();

void bind_progress_threads(nb::module_ &module);

#endif
