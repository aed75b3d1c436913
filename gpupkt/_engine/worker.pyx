"""The loop that polls one RX queue, without the GIL."""

from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

import numpy as np

from gpupkt._engine.batch cimport Batch, BatchStorage, Tally
from gpupkt._engine.clock cimport sleep_ns, wall_ns
from gpupkt._engine.executor cimport Executor
from gpupkt._engine.hook cimport BatchHook
from gpupkt._engine.order cimport SEND, OrderedSource
from gpupkt._engine.port cimport END, Source
from gpupkt._engine.run_control cimport RunControl
from gpupkt._engine.tx_dispatch cimport TxDispatch
from gpupkt._engine.worker_clock cimport HELD, IDLE, RECEIVING, SENDING, STAGES, WorkerClock

from gpupkt._engine.order import Abandoned
from gpupkt._packet import verdict_codes
from gpupkt._util.errors import RunError

cdef int32_t ABORTED = ~verdict_codes.ABORTED
cdef int32_t NO_BUFFER = ~verdict_codes.NO_BUFFER
cdef int32_t SHARED = ~verdict_codes.SHARED
cdef int32_t SKIP = ~verdict_codes.SKIP
cdef int32_t UNREGISTERED = ~verdict_codes.UNREGISTERED

cdef int WARY = 1024  # batches
# How long a live batch may wait for more packets, and again for each batch that the GPU still has.
# Small batches would use up the slots of a GPU that is slow to answer, and the RX ring would fill.
cdef int64_t FILL_NS = 30_000
cdef int64_t SPIN_NS = 100_000  # how long a worker that may sleep first spins


cdef class Worker:
    """Batches go round a ring of slots: filled, launched, completed, ready for TX and sent, all in order."""

    cdef Source source
    cdef OrderedSource ordered  # the same, if other workers share its input; or None
    cdef bint sends_in_turn
    cdef readonly Executor executor
    cdef readonly WorkerClock clock
    cdef list owned_hooks
    cdef size_t[::1] hooks
    cdef int after_stages_done, before_tx_done  # how many hooks have passed the batch at each point
    cdef TxDispatch tx_dispatch
    cdef RunControl control
    cdef size_t[::1] batches
    cdef int32_t[::1] saved_verdicts
    cdef int slots, batch_size
    cdef bint writes
    cdef int oldest
    cdef int launched, completed, ready  # how many batches in flight have come so far
    cdef int64_t opened_at
    cdef int64_t idle_since, longest_sleep
    cdef int64_t ever_completed
    cdef bint receiving, ended, detached
    cdef bint relaunching  # the batches in flight, in order
    cdef int wary  # how many more batches' mbufs it will check before a GPU has them
    cdef list calls, admissions
    cdef unsigned char[::1] is_called  # by group
    cdef bint calling

    def __init__(
        self, Source source, Executor executor, TxDispatch tx_dispatch, RunControl control, bint writes,
        list hooks, WorkerClock clock, double idle_sleep,
    ):
        cdef BatchStorage storage
        self.clock, self.longest_sleep = clock, <int64_t>(idle_sleep * 1e9)
        self.owned_hooks = hooks
        self.hooks = np.array([<size_t><PyObject*>hook for hook in hooks], np.uintp)
        self.source, self.executor, self.tx_dispatch, self.control = source, executor, tx_dispatch, control
        if isinstance(source, OrderedSource):
            self.ordered, self.sends_in_turn = source, tx_dispatch.shows_order()
        self.slots, self.writes = len(executor.batches), writes
        self.batches = np.zeros(self.slots, np.uintp)
        for slot, storage in enumerate(executor.batches):
            storage.batch.mbufs = source.mbufs
            self.batches[slot], self.batch_size = <size_t>&storage.batch, storage.capacity
        self.saved_verdicts = np.zeros(self.batch_size, np.int32)

    def call_between(self, list calls, list admissions):
        """`calls` has a function of a batch's count and time for each group of batch stages, and else None.

        The worker must have one slot. During a call the batch is withdrawn from the hooks that admit it to
        the tables, so that the call can change those, or wait for a thread that does.
        """
        self.calls, self.admissions = calls, admissions
        self.is_called = np.array([each is not None for each in calls], np.uint8)

    def run(self):
        """Works until the source ends or the run stops. Every packet received is then sent or counted."""
        failed = False
        try:
            while not failed:
                try:
                    with nogil:
                        self.loop()
                    break
                except BaseException as error:
                    if not isinstance(error, Abandoned):
                        self.control.fail(error)
                    failed = not self.receiving
                    self.receiving, self.ended = False, True  # if only the source failed, the rest can drain
            if failed and not self.detached:
                self.abandon()
                self.abort()
        finally:
            self.clock.stop()
            if not self.detached:
                for hook in self.owned_hooks:
                    hook.end(failed)
        if not self.detached:
            self.clock.enter(SENDING)
            self.tx_dispatch.flush(True)
            self.clock.stop()

    def awaited(self):
        """A number for the burst whose stages it is waiting for, or None. Any thread may ask."""
        if self.completed == self.launched or self.calling or self.clock.phase != STAGES:
            return None
        return None if self.ordered and self.ordered.waiting else self.ever_completed + self.executor.bursts()

    def detach(self):
        """From another thread: if its stages ever return, it is to touch nothing more."""
        self.detached = True
        self.abandon()

    def count_inflight_as_aborted(self):
        """Follows `detach`. Counts what is in flight as lost, but leaves its buffers to the stages."""
        cdef Batch* batch
        cdef int age
        for age in range(self.slots):
            batch = self.batch(age)
            self.source.measure(batch)
            self.tx_dispatch.count_inflight_as_aborted(
                batch, self.executor.running * verdict_codes.MAX_NAMES + verdict_codes.ABORTED
            )
        for hook in self.owned_hooks:
            hook.end(True)
        self.tx_dispatch.flush(True)

    cdef void abandon(self) noexcept nogil:
        if self.ordered is not None:
            self.ordered.abandon()

    cdef int loop(self) except -1 nogil:
        cdef bint moved
        while True:
            moved = self.launched < self.slots and self.fill()
            if self.detached:
                return 0
            if self.launched:
                self.advance()
            elif self.ended and not moved:
                return 0
            elif not moved:
                self.idle()

    cdef void idle(self) noexcept nogil:
        cdef int64_t began = self.clock.since
        cdef int k
        self.idle_since = self.idle_since or began
        self.tx_dispatch.flush_queues(False)
        for k in range(self.hooks.shape[0]):
            (<BatchHook>self.hook(k)).idle()
        self.source.idle()
        if self.longest_sleep and began - self.idle_since > SPIN_NS:
            if self.clock.enter(IDLE) - began < SPIN_NS:  # the source did not sleep itself
                sleep_ns(min((began - self.idle_since) // 2, self.longest_sleep))

    cdef int advance(self) except -1 nogil:
        """Moves the oldest batch at each step on, if it is ready."""
        cdef Batch* batch = self.batch(self.completed)
        cdef int k
        if self.clock.phase == SENDING or (self.clock.phase == HELD and not self.completed):
            self.clock.enter(STAGES)
        if self.completed < self.launched and (
            self.calls is not None or self.executor.finished(self.slot(self.completed), batch)
        ):
            if batch.mbufs:
                self.finish_mbufs(self.slot(self.completed), batch)
            if self.detached:
                return 0
            for k in range(self.hooks.shape[0]):
                (<BatchHook>self.hook(k)).completed(self.slot(self.completed))
            self.completed, self.ever_completed = self.completed + 1, self.ever_completed + 1
        if self.ready < self.completed:
            self.hold()
            self.ready += self.after_stages(self.slot(self.ready), self.batch(self.ready))
        if not self.completed:
            return 0
        self.hold()
        if not self.ready:
            return 0
        cdef bint passed = self.before_tx(self.oldest, self.batch(0))
        self.executor.note_wait(not passed)
        if passed:
            self.clock.begin(SENDING)
            try:
                self.send(self.batch(0))
            finally:
                self.clock.end()
            self.oldest = self.slot(1)
            self.launched -= 1
            self.completed -= 1
            self.ready -= 1
        return 0

    cdef inline void hold(self) noexcept nogil:
        if self.hooks.shape[0] and self.clock.phase != HELD:
            self.clock.enter(HELD)

    cdef int send(self, Batch* batch) except -1 nogil:
        cdef Tally* tallies = self.executor.tallies(self.oldest, batch)
        if tallies:
            return self.tx_dispatch.discard(batch, tallies)
        if not self.sends_in_turn:
            return self.tx_dispatch.dispatch(batch, self.sending_hook())
        self.ordered.take_turn(SEND)
        self.tx_dispatch.dispatch(batch, self.sending_hook())
        if self.tx_dispatch.has_given_up():  # another worker's packets must not follow the gap
            self.abandon()
        self.ordered.pass_turn(SEND)
        return 0

    cdef int after_stages(self, int slot, Batch* batch) except -1 nogil:
        while self.after_stages_done < self.hooks.shape[0]:
            if not (<BatchHook>self.hook(self.after_stages_done)).after_stages(slot, batch):
                return False
            self.after_stages_done += 1
        self.after_stages_done = 0
        return True

    cdef int before_tx(self, int slot, Batch* batch) except -1 nogil:
        while self.before_tx_done < self.hooks.shape[0]:
            if not (<BatchHook>self.hook(self.before_tx_done)).before_tx(slot, batch):
                return False
            self.before_tx_done += 1
        self.before_tx_done = 0
        return True

    cdef int after_group(self, Batch* batch, int groups_done, bint resume) except -1 nogil:
        """Returns whether any hook is stepping."""
        cdef int k, stepping = False
        for k in range(self.hooks.shape[0]):
            if (<BatchHook>self.hook(k)).stepping:
                (<BatchHook>self.hook(k)).after_group(batch, groups_done, resume)
                stepping = True
        return stepping

    cdef PyObject* sending_hook(self) noexcept nogil:
        cdef int k
        for k in range(self.hooks.shape[0]):
            if (<BatchHook>self.hook(k)).sending:
                return self.hook(k)
        return NULL

    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil:
        """To trace packets or to call batch stages, it waits for some groups before it starts the next."""
        cdef int end, first = 0, groups = self.executor.groups
        cdef bint stepping = self.after_group(batch, 0, resume), calls = self.calls is not None
        if not (calls or (stepping and groups)):
            return self.executor.launch(slot, batch, resume)
        if calls and not resume:
            memset(batch.verdict, 0, batch.count * sizeof(int32_t))
        while first < groups and not self.detached:
            end = first + 1
            if calls and self.is_called[first]:
                with gil:
                    self.call(first, slot, batch)
            else:
                while not stepping and end < groups and not self.is_called[end]:
                    end += 1
                self.executor.first, self.executor.end = first, end
                self.executor.launch(slot, batch, resume)
                while not (self.detached or self.executor.finished(slot, batch)):
                    pass
            self.after_group(batch, end, resume)
            first = end
        self.executor.first = 0
        return 0

    cdef int call(self, int group, int slot, Batch* batch) except -1:
        cdef BatchHook hook
        cdef bint admitted = False
        self.calling = True
        for hook in self.admissions:
            hook.completed(slot)
            hook.before_tx(slot, batch)
        self.calls[group](batch.count, 0 if batch.stamped else batch.received_at)
        while self.admissions and not admitted:
            for hook in self.admissions:
                with nogil:
                    admitted = hook.before_launch(slot, batch)
                if not admitted:
                    break
        self.calling = False
        return 0

    cdef inline PyObject* hook(self, int k) noexcept nogil:
        return <PyObject*>self.hooks[k]

    cdef inline int slot(self, int age) noexcept nogil:
        return (self.oldest + age) % self.slots

    cdef inline Batch* batch(self, int age) noexcept nogil:
        return <Batch*>self.batches[self.slot(age)]

    cdef int fill(self) except -1 nogil:
        """Receives into the open batch, and launches it when it is time. Returns whether it has any."""
        cdef Batch* batch = self.batch(self.launched)
        cdef int64_t now = self.clock.enter(RECEIVING)
        cdef int k, received = 0, reserved = self.batch_size - batch.count
        cdef bint controlled = self.ordered is None
        self.ended = self.ended or (controlled and self.control.stopping(now))
        if not self.ended:
            if controlled:
                reserved = self.control.reserve(reserved)
            if reserved:
                self.receiving = True
                received = self.source.receive(batch, reserved)
                self.receiving, self.ended = False, received == END
                received = max(received, 0)
                if controlled:
                    self.control.commit(reserved, received)
        if received:
            self.idle_since = 0
        else:
            self.clock.phase = HELD if self.completed else STAGES if self.launched else IDLE
        if batch.count == 0:
            return False
        if batch.count == received:
            self.opened_at, batch.received_at = now, wall_ns()
        if batch.count < self.batch_size and not self.ended:
            if not self.source.live:
                if received:
                    return True
            elif (received or self.launched) and self.slots > 1:
                if now - self.opened_at < FILL_NS * (1 + self.launched - self.completed):
                    return True
        self.relaunching &= self.completed < self.launched
        if self.relaunching:
            self.clock.phase = STAGES
            return True
        for k in range(self.hooks.shape[0]):
            if not (<BatchHook>self.hook(k)).before_launch(self.slot(self.launched), batch):
                self.clock.phase = STAGES
                return True
        self.launched += 1
        self.clock.batches, self.clock.packets = self.clock.batches + 1, self.clock.packets + batch.count
        self.clock.begin(STAGES)
        try:
            self.launch(self.slot(self.launched - 1), batch, self.prepare_mbufs(batch))
        finally:
            self.clock.end()
        if self.ordered is not None and not self.detached:
            self.clock.enter(RECEIVING)
            self.ordered.read_ahead()
            self.clock.enter(STAGES)
        return True

    cdef int prepare_mbufs(self, Batch* batch) except -1 nogil:
        """Does first what `finish_mbufs` would do out of order. Returns whether it has set the verdicts.

        A core is too slow to do that for a GPU, unless mbufs have lately needed it: see gpu/readiness.py.
        """
        cdef int i
        if self.executor.reader is None or not (
            self.wary or self.calls is not None or self.executor.starts_on_core()
        ):
            return False
        if self.executor.reader.is_ready(batch):
            self.wary = max(self.wary - 1, 0)
            return False
        self.wary = WARY
        self.source.measure(batch)
        for i in range(batch.count):
            batch.verdict[i] = NO_BUFFER if self.writes and not self.source.unshare(batch, i) else 0
        if self.executor.reader.ranges is not None:
            with gil:
                self.executor.register_memory(0)
        return True

    cdef int finish_mbufs(self, int slot, Batch* batch) except -1 nogil:
        """Gives the stages the mbufs that they could not touch at first: shared ones, or in new memory."""
        cdef int i, waiting
        cdef int32_t mixed = 0
        cdef bint grown
        cdef int32_t* verdict = batch.verdict
        cdef int32_t* saved = &self.saved_verdicts[0]
        if self.executor.groups == 0:
            self.source.measure(batch)
        for i in range(batch.count):
            mixed |= verdict[i]
        while mixed < 0:
            waiting = 0
            for i in range(batch.count):
                waiting |= (verdict[i] == SHARED) | (verdict[i] == UNREGISTERED) << 1
            if waiting & 2:
                with gil:
                    grown = self.executor.register_memory(slot)
                    if not grown:
                        self.control.fail(unregistered_error())
                if not grown:
                    self.source.measure(batch)
                    waiting &= 1
                    mixed = 0
            if not waiting:
                break
            if self.executor.reader is not None:
                self.relaunching, self.wary = True, WARY
            memcpy(saved, verdict, batch.count * sizeof(int32_t))
            for i in range(batch.count):
                if saved[i] != SHARED and saved[i] != UNREGISTERED:
                    verdict[i] = SKIP
                elif self.writes and not self.source.unshare(batch, i):
                    verdict[i] = NO_BUFFER
                else:
                    verdict[i] = 0
            self.launch(slot, batch, True)
            while not (self.detached or self.executor.finished(slot, batch)):
                pass
            if self.detached:
                break
            for i in range(batch.count):
                if verdict[i] == SKIP:
                    verdict[i] = saved[i]
            if mixed == 0:
                self.source.measure(batch)
        return 0

    cdef abort(self):
        """Counts what is in flight as lost, and returns its buffers."""
        cdef Batch* batch
        cdef int age, i
        self.executor.synchronize()
        for age in range(self.slots):
            batch = self.batch(age)
            if batch.count:
                for i in range(batch.count):
                    batch.verdict[i] = ABORTED
                self.source.measure(batch)
                self.tx_dispatch.dispatch(batch, NULL)


cdef unregistered_error():
    return RunError(
        "a packet lies in memory that is not registered with CUDA, so the GPU cannot read it. Mbufs and "
        "their external buffers must be in DPDK's memory, or in memory given to rte_extmem_register."
    )
