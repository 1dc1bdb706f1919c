/* Where thousands of tensors lie, at some tens of nanoseconds each. */
#include <nanobind/ndarray.h>

#include "binding.hpp"

namespace
{

/* The start of DLPack's DLPackExchangeAPI. */
struct ExchangeApi {
    uint32_t major;
    uint32_t minor;
    void *others[4];
    int (*describe)(void *object, nb::dlpack::dltensor *out);
};

using Words = std::vector<uint64_t>;

/* Only addresses are read, since touching each object would take longer than all the rest. */
void add_identities(nb::handle container, Words &words)
{
    PyObject *key;
    PyObject *value;
    if (PyDict_Check(container.ptr()))
        for (Py_ssize_t at = 0; PyDict_Next(container.ptr(), &at, &key, &value);)
            words.insert(words.end(), {uintptr_t(key), uintptr_t(value)});
    else
        for (nb::handle item : nb::cast<nb::list>(container))
            words.push_back(uintptr_t(item.ptr()));
    words.push_back(0);
}

void add_places(const ExchangeApi &api, const nb::list &tensors, Words &words)
{
    const size_t count = tensors.size();
    PyObject **items = PySequence_Fast_ITEMS(tensors.ptr());
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(items[std::min(i + 16, count - 1)]);
        /* A tensor object begins with a pointer to its description. A wrong guess costs nothing. */
        const char *ahead = *reinterpret_cast<char **>(items[std::min(i + 8, count - 1)] + 1);
        for (int line = 0; line < 4; line++)
            __builtin_prefetch(ahead + 64 * line);
        nb::dlpack::dltensor tensor;
        if (api.describe(items[i], &tensor) != 0)
            throw nb::python_error();
        words.push_back(uintptr_t(tensor.data) + tensor.byte_offset);
        words.push_back(uint64_t(tensor.ndim) << 32 | tensor.dtype.code << 16 |
                        tensor.dtype.bits << 8 | tensor.device.device_type);
        for (int dim = 0; dim < tensor.ndim; dim++) {
            words.push_back(tensor.shape[dim]);
            words.push_back(tensor.strides[dim]);
        }
    }
}

nb::bytes fingerprint(const nb::list &containers, const nb::list &tensors, nb::handle exchange_api)
{
    auto *api =
        static_cast<ExchangeApi *>(PyCapsule_GetPointer(exchange_api.ptr(), "dlpack_exchange_api"));
    if (!api)
        throw nb::python_error();
    if (api->major != 1 || !api->describe)
        check(tsr_fail(TSR_ERR_UNSUPPORTED, "DLPack %u is not version 1", api->major));
    Words words;
    words.reserve(8 * tensors.size());
    for (nb::handle container : containers)
        add_identities(container, words);
    add_places(*api, tensors, words);
    return nb::bytes(words.data(), words.size() * sizeof(uint64_t));
}

} // namespace

void bind_fingerprints(nb::module_ &module)
{
    module.def("fingerprint", fingerprint, "containers"_a, "tensors"_a, "exchange_api"_a,
               "It changes if a dict or list comes to hold other objects, or if a tensor gets "
               "another address, dtype, device type, shape or strides.");
}
