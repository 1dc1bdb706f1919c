"""Contexts over a transport written in Python."""

import collections
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tessera
from tessera import Context, Options, Plan
from transpose import MOVE, ROWS, blank, check_transpose, part


class Mail:
    """A transport through queues."""

    size = 2

    def __init__(self, rank, queues):
        self.rank, self.queues, self.sent_bytes = rank, queues, 0

    def send(self, peer, tag, data):
        self.queues[peer, tag].append(bytes(data))
        self.sent_bytes += len(data)

    def receive(self, peer, tag, data):
        return self.queues[self.rank, tag], data

    def test(self, request):
        if request is None:
            return True
        queue, data = request
        if not queue:
            return False
        data[:] = queue.popleft()
        return True


def in_parallel(body, arguments):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(body, arguments))


def connect(kind=Mail, **options):
    queues = collections.defaultdict(collections.deque)
    mails = [kind(rank, queues) for rank in range(2)]
    options = Options(peer_memory=False, timeout=20, **options)
    return mails, in_parallel(lambda mail: Context(mail, options), mails)


def test_python_transport():
    mails, contexts = connect()
    before = mails[0].sent_bytes
    in_parallel(check_transpose, contexts)
    assert mails[0].sent_bytes - before >= Plan([MOVE]).traffic(0).send_bytes


@pytest.mark.parametrize(
    ("raised", "caught"),
    [
        (ConnectionError("cut"), tessera.SystemFailureError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_transport_that_raises(raised, caught):
    def fail(request):
        raise raised

    mails, contexts = connect()
    mails[0].test = fail
    source = part(ROWS, 0).copy()
    alive = weakref.ref(source)
    with pytest.raises(caught) as error:
        contexts[0].reshard([MOVE], [source], [blank(contexts[0])])
    assert raised in (error.value, error.value.__cause__)
    del source, error
    gc.collect()
    assert alive() is not None, "an abandoned transfer may still read it"


def test_transport_that_uses_its_own_context():
    mails, contexts = connect()
    mails[0].test = lambda request: contexts[0].barrier()
    with pytest.raises(tessera.SystemFailureError, match="used by its own transport"):
        contexts[0].barrier()


class MailWithNotices(Mail):
    def send_notice(self, peer, notice):
        self.queues[peer].append(notice)

    def take_notice(self):
        return self.queues[self.rank].popleft() if self.queues[self.rank] else None


def test_a_transport_blames_a_peer():
    def fail(request):
        raise tessera.PeerError("rank 1 is gone")

    mails, contexts = connect()
    mails[0].test = fail
    for caught in tessera.PeerError, tessera.SystemFailureError, OSError:
        with pytest.raises(caught, match="rank 1 is gone") as error:
            contexts[0].barrier()
    assert type(pickle.loads(pickle.dumps(error.value))) is tessera.PeerLostError


def test_a_refusal_is_no_lost_peer():
    def call(context):
        with pytest.raises(tessera.Error) as error:
            target = None if context.rank else blank(context)
            context.reshard([MOVE], [part(ROWS, context.rank)], [target])
        return error.type

    assert in_parallel(call, connect()[1]) == [tessera.PeerError, tessera.InvalidError]


def test_notices_pass_a_failure_on():
    _, contexts = connect(MailWithNotices)
    contexts[1].abort("out of luck")
    with pytest.raises(tessera.PeerError, match="rank 1 failed: out of luck"):
        contexts[0].barrier()


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("take_notice", "caught"),
    [(interrupt, KeyboardInterrupt), (lambda: b"short", tessera.SystemFailureError)],
)
def test_what_take_notice_raises_ends_the_wait(take_notice, caught):
    mails, contexts = connect(MailWithNotices)
    mails[0].take_notice = take_notice
    with pytest.raises(caught):
        contexts[0].barrier()
    assert contexts[0].failed


def test_notices_need_both_methods():
    mail = Mail(0, {})
    mail.send_notice = print
    with pytest.raises(TypeError, match="both `send_notice` and `take_notice`"):
        Context(mail)


@pytest.mark.parametrize("cancels", [False, True])
def test_a_transfer_is_forgotten_only_if_it_is_cancelled(cancels):
    class Request(list):
        pass

    class Cancelling(Mail):
        def receive(self, peer, tag, data):
            request = Request(super().receive(peer, tag, data))
            self.last = weakref.ref(request)
            return request

        def cancel(self, request):
            return cancels

    mail = Cancelling(0, collections.defaultdict(collections.deque))
    with pytest.raises(tessera.DeadlineError):
        Context(mail, Options(timeout=0.05))
    assert (mail.last() is None) == cancels


@pytest.mark.parametrize("raised", [KeyboardInterrupt, ValueError])
def test_a_transfer_whose_test_raises_is_cancelled(raised):
    """Its memory is about to be freed, and the transport has not said that it is over."""
    live = []

    class Raising(Mail):
        def receive(self, peer, tag, data):
            live.append(super().receive(peer, tag, data))
            return live[-1]

        def test(self, request):
            if request is not None:
                raise raised
            return True

        def cancel(self, request):
            live[:] = [other for other in live if other is not request]
            return True

    with pytest.raises((KeyboardInterrupt, tessera.SystemFailureError)):
        Context(Raising(0, collections.defaultdict(collections.deque)), Options(timeout=20))
    assert not live


def raise_once(mail, method, raised):
    """The method does its work first, as when a signal's handler raises on the way out."""
    plain = getattr(mail, method)

    def raising(*arguments):
        setattr(mail, method, plain)
        if method != "test":
            plain(*arguments)
        raise raised

    setattr(mail, method, raising)


def receive_until_raised(context, caught):
    """Says whether the array of a receive that failed has been kept."""
    array = blank(context)
    alive = weakref.ref(array)
    with pytest.raises(caught) as error:
        context.group().receive(array, 1, blocking=False).wait()
    assert error.type is caught
    assert context.failed
    del array, error
    gc.collect()
    return alive() is not None


@pytest.mark.parametrize("progress_thread", [False, True])
@pytest.mark.parametrize("method", ["receive", "test"])
@pytest.mark.parametrize(
    ("raised", "caught", "is_kept"),
    [
        (ValueError, tessera.SystemFailureError, True),
        (tessera.PeerError, tessera.PeerLostError, False),
    ],
)
def test_only_peer_error_ends_a_transfer(progress_thread, method, raised, caught, is_kept):
    mails, contexts = connect(progress_thread=progress_thread)
    raise_once(mails[0], method, raised)
    assert receive_until_raised(contexts[0], caught) == is_kept


def test_an_interrupted_start_may_have_begun_its_transfer():
    mails, contexts = connect()
    raise_once(mails[0], "receive", KeyboardInterrupt)
    assert receive_until_raised(contexts[0], KeyboardInterrupt)


def test_a_peer_error_from_a_notice_ends_no_transfer():
    mails, contexts = connect(MailWithNotices)
    raise_once(mails[0], "take_notice", tessera.PeerError)
    assert receive_until_raised(contexts[0], tessera.PeerLostError)


def test_scratch_outlives_a_transfer_whose_test_raises():
    blocks = []

    def allocate(nbytes, memory):
        block = np.empty(nbytes, np.uint8)
        blocks.append(weakref.ref(block))
        return block

    def widen(context):
        alone = [tessera.Layout(tessera.Mesh([1], [rank]), [4096]) for rank in (1, 0)]
        move = tessera.Move(*alone, "f32", "f64")
        if context.rank:
            context.reshard([move], [np.ones(4096, np.float32)], [None])
        else:
            with pytest.raises(tessera.SystemFailureError, match="test raised ValueError"):
                context.reshard([move], [None], [np.ones(4096)])

    def fail_if_long(request):
        if request is not None and len(request[1]) > 4096:
            raise ValueError
        return Mail.test(mails[0], request)

    mails, contexts = connect(allocator=allocate)
    mails[0].test = fail_if_long
    in_parallel(widen, contexts)
    del contexts
    gc.collect()
    assert any(block() is not None for block in blocks)
