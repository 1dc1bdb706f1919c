/* Giving up and taking the GIL, safely even while the interpreter exits. */
#ifndef TESSERA_PYTHON_GIL_HPP
#define TESSERA_PYTHON_GIL_HPP

#include <Python.h>

#include <unistd.h>

/* Runs a call of Python's C API that may wait for the GIL. At exit, Python before 3.14 ends a
 * daemon thread there by unwinding it, which would abort the process. This parks the thread.
 * Inlined in a noexcept caller, the guard might not run. */
template <typename Call> [[gnu::noinline]] void park_at_exit(Call call)
{
    struct Guard {
        ~Guard()
        {
            while (unwinding)
                pause();
        }
        bool unwinding = true;
    } guard;
    call();
    guard.unwinding = false;
}

class WithoutGil
{
  public:
    WithoutGil() = default;
    WithoutGil(const WithoutGil &) = delete;
    ~WithoutGil()
    {
        park_at_exit([this] { PyEval_RestoreThread(state_); });
    }

  private:
    PyThreadState *state_ = PyEval_SaveThread();
};

class WithGil
{
  public:
    WithGil()
    {
        park_at_exit([this] { state_ = PyGILState_Ensure(); });
    }
    WithGil(const WithGil &) = delete;
    ~WithGil()
    {
        PyGILState_Release(state_);
    }

  private:
    PyGILState_STATE state_;
};

#endif
