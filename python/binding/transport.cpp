#include "transport.hpp"

namespace
{

/* No exception may unwind through the library. */
template <typename Body> tsr_status call_back(void *user, const char *method, Body body) noexcept
{
    WithGil locked;
    Transport &transport = *static_cast<Transport *>(user);
    try {
        body(transport.object);
        return TSR_OK;
    } catch (const nb::python_error &error) {
        transport.error = nb::borrow(error.value());
        bool blames_peer = error.matches(transport.peer_error);
        nb::object text =
            nb::steal((blames_peer ? PyObject_Str : PyObject_Repr)(error.value().ptr()));
        const char *utf8 = text ? PyUnicode_AsUTF8AndSize(text.ptr(), nullptr) : nullptr;
        PyErr_Clear();
        if (blames_peer && utf8)
            return tsr_fail(TSR_ERR_PEER, "%s", utf8);
        return tsr_fail(TSR_ERR_SYSTEM, "the transport's %s raised %s", method,
                        utf8 ? utf8 : "an exception");
    } catch (const std::exception &error) {
        return tsr_fail(TSR_ERR_SYSTEM, "the transport's %s failed: %s", method, error.what());
    }
}

template <typename... Arguments>
nb::object call_method(nb::handle object, const char *method, const Arguments &...arguments)
{
    nb::object function = object.attr(method);
    nb::tuple tuple = nb::make_tuple(arguments...);
    PyObject *result = nullptr;
    park_at_exit([&] { result = PyObject_CallObject(function.ptr(), tuple.ptr()); });
    if (!result)
        throw nb::python_error();
    return nb::steal(result);
}

/* Writable even for a send, since some frameworks cannot wrap read-only memory. */
nb::object view_of(const void *data, size_t bytes)
{
    char *start = static_cast<char *>(const_cast<void *>(data));
    PyObject *view = PyMemoryView_FromMemory(start, Py_ssize_t(bytes), PyBUF_WRITE);
    if (!view)
        throw nb::python_error();
    return nb::steal(view);
}

tsr_status start(void *user, const char *method, int peer, int tag, const void *data, size_t bytes,
                 void **request)
{
    return call_back(user, method, [&](nb::handle object) {
        *request = call_method(object, method, peer, tag, view_of(data, bytes)).release().ptr();
    });
}

tsr_status start_send(void *user, int peer, int tag, const void *data, size_t bytes, void **request)
{
    return start(user, "send", peer, tag, data, bytes, request);
}

tsr_status start_receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    return start(user, "receive", peer, tag, data, bytes, request);
}

tsr_status test_request(void *user, void *request, bool *done)
{
    return call_back(user, "test", [&](nb::handle object) {
        nb::object owned = nb::steal(static_cast<PyObject *>(request));
        *done = bool(nb::bool_(call_method(object, "test", owned)));
        if (!*done)
            owned.release();
    });
}

/* The request is never released: that could free what the transfer still uses. */
bool cancel_request(void *user, void *)
{
    static_cast<Transport *>(user)->abandoned = true;
    return false;
}

} // namespace

tsr_transport Transport::callbacks()
{
    tsr_transport transport = TSR_TRANSPORT_INIT;
    if (!nb::try_cast(nb::getattr(object, "rank", nb::none()), transport.rank) ||
        !nb::try_cast(nb::getattr(object, "size", nb::none()), transport.size))
        nb::raise_type_error("a transport needs the integers `rank` and `size`");
    peer_error = nb::module_::import_("tessera._errors").attr("PeerError");
    must_notify = nb::hasattr(object, "notify_failure");
    transport.user = this;
    transport.send = start_send;
    transport.receive = start_receive;
    transport.test = test_request;
    transport.cancel = cancel_request;
    return transport;
}

void Transport::notify_failure() noexcept
{
    must_notify = false;
    WithGil locked;
    try {
        nb::bytes reason(tsr_last_error());
        call_method(object, "notify_failure", reason.attr("decode")("utf-8", "replace"));
    } catch (nb::python_error &raised) {
        raised.discard_as_unraisable(object); /* The context's own failure matters more. */
    } catch (const std::exception &) {
    }
}
