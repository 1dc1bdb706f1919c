#include "transport.hpp"

#include <cstring>

#include "progress_thread.hpp"

thread_local PyObject *interruption;

namespace
{

/* No exception may unwind through the library. */
template <typename Body> tsr_status call_back(void *user, const char *method, Body body) noexcept
{
    CallbackScope scope;
    if (scope.is_refused())
        return tsr_fail(TSR_ERR_SYSTEM, "Python is exiting");
    WithGil locked;
    Transport &transport = *static_cast<Transport *>(user);
    try {
        if (transport.deferred)
            raise_error(nb::object(std::move(transport.deferred)));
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

/* A signal's exception is for the call that is under way on this thread. Says whether the last
 * method raised one. */
bool take_interruption(Transport &transport)
{
    if (on_progress_thread())
        return false;
    WithGil locked;
    if (!transport.error || nb::isinstance(transport.error, PyExc_Exception))
        return false;
    nb::object raised = std::move(transport.error);
    if (!interruption)
        interruption = raised.release().ptr();
    return true;
}

/* The library forgets a transfer whose callback fails, and may then free its memory. But only a
 * PeerError from the method itself says that the transfer is over. After any other failure the
 * callback succeeds and aborts the context, which gives up every transfer in the usual way. */
tsr_status abort_instead(Transport &transport, tsr_status status)
{
    transport.failure_message = tsr_last_error();
    transport.failure = status;
    tsr_context_abort(transport.context, tsr_last_error());
    return TSR_OK;
}

/* A method that raises may have begun its transfer, whose request is then null. */
tsr_status start(void *user, const char *method, int peer, int tag, const void *data, size_t bytes,
                 void **request)
{
    Transport &transport = *static_cast<Transport *>(user);
    if (tsr_status earlier = transport.check())
        return earlier;
    bool called = false;
    *request = nullptr;
    tsr_status status = call_back(user, method, [&](nb::handle object) {
        called = true;
        *request = call_method(object, method, peer, tag, view_of(data, bytes)).release().ptr();
    });
    if (status == TSR_OK || status == TSR_ERR_PEER || !called)
        return status;
    (void)take_interruption(transport);
    return abort_instead(transport, status);
}

tsr_status start_send(void *user, int peer, int tag, const void *data, size_t bytes, void **request)
{
    return start(user, "send", peer, tag, data, bytes, request);
}

tsr_status start_receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    return start(user, "receive", peer, tag, data, bytes, request);
}

/* For a callback that cannot fail. What its method raises may be a signal's exception, so it is
 * never dropped: the next transfer fails with it, or else the call that is under way. */
template <typename Body> void call_deferring(Transport &transport, Body body) noexcept
{
    CallbackScope scope;
    if (scope.is_refused())
        return;
    WithGil locked;
    try {
        body(transport.object);
    } catch (const nb::python_error &error) {
        if (!transport.deferred)
            transport.deferred = nb::borrow(error.value());
    } catch (const std::exception &) { /* A notice may be lost, and a request kept. */
    }
}

/* A request that is not cancelled is never released: that could free what the transfer uses. */
bool cancel_request(void *user, void *request)
{
    Transport &transport = *static_cast<Transport *>(user);
    bool cancelled = false;
    if (transport.can_cancel && request)
        call_deferring(transport, [&](nb::handle object) {
            nb::handle given(static_cast<PyObject *>(request));
            cancelled = bool(nb::bool_(call_method(object, "cancel", given)));
            if (cancelled)
                given.dec_ref();
        });
    if (!cancelled)
        transport.abandoned = true;
    return cancelled;
}

/* A signal's exception ends the wait as it does between callbacks. */
tsr_status test_request(void *user, void *request, bool *done)
{
    Transport &transport = *static_cast<Transport *>(user);
    *done = false;
    if (transport.failure != TSR_OK)
        return TSR_OK;
    bool is_over = false;
    tsr_status status = call_back(user, "test", [&](nb::handle object) {
        nb::handle given(static_cast<PyObject *>(request));
        try {
            is_over = *done = bool(nb::bool_(call_method(object, "test", given)));
        } catch (const nb::python_error &error) {
            is_over = error.matches(transport.peer_error);
            if (is_over)
                given.dec_ref();
            throw;
        }
        if (is_over)
            given.dec_ref();
    });
    if (status == TSR_OK || is_over)
        return status;
    return take_interruption(transport) ? TSR_OK : abort_instead(transport, status);
}

template <typename Body> void call_for_notice(void *user, Body body) noexcept
{
    Transport &transport = *static_cast<Transport *>(user);
    if (transport.is_used)
        call_deferring(transport, body);
}

void send_notice(void *user, int peer, const void *notice)
{
    call_for_notice(user, [&](nb::handle object) {
        call_method(object, "send_notice", peer, nb::bytes(notice, TSR_NOTICE_BYTES));
    });
}

bool take_notice(void *user, void *notice)
{
    bool taken = false;
    call_for_notice(user, [&](nb::handle object) {
        nb::object given = call_method(object, "take_notice");
        if (given.is_none())
            return;
        if (!PyBytes_Check(given.ptr()) || nb::len(given) != TSR_NOTICE_BYTES)
            raise_error(nb::handle(PyExc_TypeError)(
                "take_notice() must return None, or the bytes that send_notice() was given"));
        std::memcpy(notice, PyBytes_AsString(given.ptr()), TSR_NOTICE_BYTES);
        taken = true;
    });
    return taken;
}

} // namespace

tsr_status Transport::check() const
{
    tsr_status status = failure;
    return status == TSR_OK ? TSR_OK : tsr_fail(status, "%s", failure_message.c_str());
}

tsr_transport Transport::callbacks()
{
    tsr_transport transport = TSR_TRANSPORT_INIT;
    if (!nb::try_cast(nb::getattr(object, "rank", nb::none()), transport.rank) ||
        !nb::try_cast(nb::getattr(object, "size", nb::none()), transport.size))
        nb::raise_type_error("a transport needs the integers `rank` and `size`");
    peer_error = nb::module_::import_("tessera._errors").attr("PeerError");
    bool has_notices = nb::hasattr(object, "send_notice");
    if (has_notices != nb::hasattr(object, "take_notice"))
        nb::raise_type_error("a transport needs both `send_notice` and `take_notice`, or neither");
    transport.send_notice = has_notices ? send_notice : nullptr;
    transport.take_notice = has_notices ? take_notice : nullptr;
    can_cancel = nb::hasattr(object, "cancel");
    transport.user = this;
    transport.send = start_send;
    transport.receive = start_receive;
    transport.test = test_request;
    transport.cancel = cancel_request;
    return transport;
}
