"""One call's way through an entry point's loops, branches and measured sizes."""

from collections.abc import Iterable, Sequence

from pipeline._artifact.blocks import Block, Loop
from pipeline._artifact.manifest import Control
from pipeline._runtime.recorder import Recorder, Recording, Shapes, Sizes, length
from pipeline_errors import InputError

# A repeat of any count is made of command buffers of so many steps, and at most so many dispatches.
_UNROLLED_STEPS = (64, 8, 1)
_MOST_UNROLLED = 512
# A loop's work has no limit, so the host waits once it has gathered that of so many submissions.
_MOST_PENDING = 8


class Walk:
    """Gathers commands in `pending`, and submits them only when the host must wait.

    The caller submits what is left at the end. Without controls, that is everything.
    """

    def __init__(self, recorder: Recorder, shapes: Shapes, sizes: Sizes, first: Sequence[Recording]) -> None:
        self.recorder, self.sizes, self.pending = recorder, sizes, list(first)
        self.has_waited = False
        self._shapes = shapes
        self._measured: dict[int, int] = {}
        # The share of a submission's budget that is pending.
        self._spent = 0.0
        # Size words that have changed go to the device ahead of the next commands.
        self._upload: list[Recording] = []

    def follow(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            if isinstance(block, range):
                self._stretch(block)
            elif isinstance(block, Control):
                self._measure(block)
            elif block.control.kind == "while":
                self._while(block)
            else:
                self._repeat(block)

    def wait(self) -> None:
        self.has_waited = True
        if self.pending:
            self._submit()
        self.recorder.ports.require_passed_checks()

    def _submit(self) -> None:
        self.recorder.run(self.recorder.leg((*self.pending, *self.recorder.word_downloads)))
        self.pending, self._spent = [], 0.0

    def _add(self, recordings: Iterable[Recording]) -> None:
        for recording in recordings:
            if self._spent > _MOST_PENDING and self.recorder.entry.controls:
                self.wait()
            if self._upload:
                self.pending += self._upload
                self._upload = []
            self.pending.append(recording)
            self._spent += recording.share

    def _stretch(self, stretch: range) -> None:
        self._add(self.recorder.recorded(stretch, self.sizes))

    def _measure(self, control: Control) -> None:
        self.wait()
        recorder = self.recorder
        serial, value = (
            recorder.entry.formulas[control.formula].left,
            recorder.ports.controls[control.span][0],
        )
        if value != self._measured.get(serial, 0):
            self._measured[serial] = value
            self.sizes, self._upload = recorder.sizes(self._shapes, self._measured), recorder.word_uploads
            for word, size in self.sizes.words:
                word[0] = size

    def _while(self, loop: Loop) -> None:
        going = self.recorder.ports.controls[loop.control.span]
        self.wait()
        for _ in range(loop.count(self.sizes.values)):
            if not going[0]:
                return
            self.follow(loop.body)
            self.wait()
        if going[0]:
            raise InputError(loop.control.message)

    def _repeat(self, loop: Loop) -> None:
        count = loop.count(self.sizes.values)
        if count < 2 or loop.waits or (step := length(loop.body, self.sizes.values)) > _MOST_UNROLLED:
            self._step_by_step(loop)
            return
        for steps in _UNROLLED_STEPS:
            if steps <= count and steps * step <= _MOST_UNROLLED:
                times, count = divmod(count, steps)
                if recordings := self.recorder.recorded(loop, self.sizes, steps):
                    for _ in range(times):
                        self._add(recordings)

    def _step_by_step(self, loop: Loop) -> None:
        for _ in range(loop.count(self.sizes.values)):
            self.follow(loop.body)
