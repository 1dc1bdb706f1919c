/* libtessera_cuda is loaded when it is first asked for. So `import tessera` needs no CUDA, and the
 * library finds the NCCL that a framework has loaded by then. */
#include <dlfcn.h>

#include <tessera/cuda.h>

#include "context.hpp"

namespace
{

template <typename Function> Function *cuda_function([[maybe_unused]] const char *name)
{
#ifdef CUDA_LIBRARY
    void *library = dlopen(CUDA_LIBRARY, RTLD_NOW);
    if (void *function = library ? dlsym(library, name) : nullptr)
        return reinterpret_cast<Function *>(function);
    raise_error(make_error(tsr_fail(TSR_ERR_UNSUPPORTED, "cannot load CUDA: %s", dlerror())));
#else
    raise_error(make_error(tsr_fail(TSR_ERR_UNSUPPORTED, "tessera was built without CUDA")));
#endif
}

tsr_cuda_transport read_transport(const std::string &text)
{
    if (text != "auto" && text != "nccl" && text != "staged")
        check(tsr_fail(TSR_ERR_INVALID, "the transport \"%s\" is not auto, nccl or staged",
                       text.c_str()));
    return text == "nccl" ? TSR_CUDA_NCCL : text == "staged" ? TSR_CUDA_STAGED : TSR_CUDA_AUTO;
}

} // namespace

void enable_cuda(const Context &context, int device, const std::string &transport, bool ipc)
{
    tsr_cuda_opts opts = TSR_CUDA_OPTS_INIT;
    opts.transport = read_transport(transport);
    opts.ipc = ipc;
    auto *enable = cuda_function<decltype(tsr_context_enable_cuda)>("tsr_context_enable_cuda");
    if (opts.transport != TSR_CUDA_STAGED)
        nb::module_::import_("tessera._nccl").attr("preload")();
    context->call([&] { return enable(context->handle, &opts); });
    context->cuda_device = device;
}

void wait_stream(const Context &context, uintptr_t stream)
{
    auto *wait = cuda_function<decltype(tsr_context_wait_stream)>("tsr_context_wait_stream");
    context->call([&] { return wait(context->handle, reinterpret_cast<void *>(stream)); });
}
